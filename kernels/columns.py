"""The names of an image's measurements, in order."""

_SHAPE = (
    "width height w_rot h_rot angle_rot aspect_ratio rect_area contour_area contour_perimeter "
    "extent compactness formfactor hull_area solidity hull_perimeter ESD major_axis minor_axis "
    "angle eccentricity convexity roundness"
)
_PIXELS = (
    "intensity_R_mean intensity_G_mean intensity_B_mean intensity_R_std intensity_G_std "
    "intensity_B_std hue_mean saturation_mean brightness_mean hue_std saturation_std "
    "brightness_std blurriness noise"
)
_MOMENTS = (
    "m00 m10 m01 m20 m11 m02 m30 m21 m12 m03 mu20 mu11 mu02 mu30 mu21 mu12 mu03 "
    "nu20 nu11 nu02 nu30 nu21 nu12 nu03 hu0 hu1 hu2 hu3 hu4 hu5 hu6"
)

DESCRIPTORS = tuple(f"{_SHAPE} {_PIXELS} {_MOMENTS}".split())
EXTENTS = ("image_width", "image_height", "crop_index")
# In the original image's pixels, whereas the descriptors are taken after resizing.
SIZES = ("area_px", "diameter_px", "length_px", "width_px", "biovolume_px")
