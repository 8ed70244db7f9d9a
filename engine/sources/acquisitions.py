"""An EcoTaxa sample's volume, position, depths and scale, from those of its acquisitions.

An acquisition is one scan, or one pass through a flow cell. A sample may have several, in one table
or in many. Its volume is that of the water which its images stand for:

    ZooScan        sample_tot_vol (m³) / acq_sub_part
    PlanktoScope   acq_imaged_volume (mL) x sample_dilution_factor
                       x sample_total_volume (L) / sample_concentrated_sample_volume (mL)
    FlowCam        acq_fluid_volume_imaged (mL) x sample_volconc
                       x sample_initial_col_vol_m3 / sample_conc_vol_ml
    IFCB           acq_volume_sampled (mL)

A UVP's table gives the volume of one frame, but not how many frames were used.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace

from .contract import Acquisition, Sample
from .ecotaxa_table import Row
from .notation import amount, number, position

_MESHES = ("acq_minimum_mesh", "acq_maximum_mesh", "acq_min_mesh", "acq_max_mesh")
_MESHES += ("acq_min_esd", "acq_max_esd")
# The columns of what was imaged, of its factor, of the concentrate, and of the water with its mL.
_FLOW_CELLS = (
    (
        *("acq_imaged_volume", "sample_dilution_factor"),
        *("sample_concentrated_sample_volume", "sample_total_volume", 1e3),
    ),
    (
        *("acq_fluid_volume_imaged", "sample_volconc"),
        *("sample_conc_vol_ml", "sample_initial_col_vol_m3", 1e6),
    ),
)


def acquisition_of(row: Row, earlier: Acquisition | None) -> Acquisition:
    """`earlier` is what the rows above it have said. A profile's depths are its objects'."""
    depths = [number(row.text(f"object_depth_{end}")) for end in ("min", "max")]
    found = earlier or Acquisition(row.text("acq_id"), *_volume(row), _pixel_um(row))
    where = found.position or position(row.text("object_lat"), row.text("object_lon"))
    span = _span([*depths, *(found.depths or ())])
    if (where, span) == (found.position, found.depths):
        return found
    return replace(found, position=where, depths=span)


def described(sample: Sample, acquisitions: Collection[Acquisition]) -> Sample:
    """Passes of one size fraction add up. Fractions, or scales, that differ give no one value."""
    ordered = sorted(acquisitions, key=lambda one: one.name)
    fractions: dict[str, float] = defaultdict(float)
    for one in ordered:
        fractions[one.fraction] += one.volume_ml or math.nan
    latitude, longitude = next((one.position for one in ordered if one.position), (None, None))
    top, bottom = _span(depth for one in ordered for depth in one.depths or ()) or (None, None)
    return replace(
        sample,
        volume_ml=_agreed(list(fractions.values())),
        latitude=latitude,
        longitude=longitude,
        depth_min_m=top,
        depth_max_m=bottom,
        pixel_um=_agreed([one.pixel_um or math.nan for one in ordered]),
        acquisitions=tuple(ordered),
    )


def _volume(row: Row) -> tuple[float | None, str]:
    """With the name of its size fraction."""
    for imaged, factor, concentrate, collected, unit in _FLOW_CELLS:
        if volume := amount(row.text(imaged).lower().removesuffix("ml").rstrip("_ ")):
            volume *= amount(row.text(factor)) or 1
            kept, water = amount(row.text(concentrate)), amount(row.text(collected))
            if not kept and amount(row.text("sample_volconc")) not in (None, 1):
                volume = None  # in older tables it is no factor, but the concentrate's millilitres
            elif kept and water:
                # Less water than was kept of it means that the units are others.
                volume = volume * water * unit / kept if water * unit >= kept else None
            return volume, " ".join(str(number(row.text(mesh))) for mesh in _MESHES)
    if "acq_resolution_pixel_per_micron" in row.cells:
        return amount(row.text("acq_volume_sampled")), ""
    water, parts = amount(row.text("sample_tot_vol")), amount(row.cells.get("acq_sub_part", "1"))
    # As in EcoTaxa's own sums, each scan of a catch is a fraction of it.
    return water and parts and water * 1e6 / parts, row.text("acq_id")


def _pixel_um(row: Row) -> float | None:
    """None where neither the column's name nor the instrument tells the unit."""
    if millimetres := amount(row.text("process_particle_pixel_size_mm")):
        return millimetres * 1000
    if pixels := amount(row.text("acq_resolution_pixel_per_micron")):
        return 1 / pixels
    if not (size := amount(row.text("process_pixel")) or amount(row.text("acq_pixel"))):
        return None
    made_by = " ".join(map(row.text, ("acq_instrument", "acq_software", "process_software")))
    made_by = made_by.lower()
    if "planktoscope" in made_by or "flowcam" in made_by or "acq_imaged_volume" in row.cells:
        return size
    # These write mm or µm, by version. Their pixels are 5 to 200 µm, so only one is possible.
    if "uvp" in made_by or "zooscan" in made_by or "acq_volimage" in row.cells:
        return size * 1000 if size < 1 else size
    return size if "zooprocess" in made_by and size > 1 else None


def _span(depths: Iterable[float | None]) -> tuple[float, float] | None:
    known = [depth for depth in depths if depth is not None]
    return (min(known), max(known)) if known else None


def _agreed(values: list[float]) -> float | None:
    """To within 1%. NaN agrees with nothing."""
    agree = all(math.isclose(value, values[0], rel_tol=0.01) for value in values)
    return values[0] if values and agree else None
