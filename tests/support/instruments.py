"""Drawn IFCB bins, EcoTaxa tables and FlowCam runs, and reading sources with no model."""

import zipfile
from functools import cache

import numpy as np
from archives import encode, jpeg
from containers import zip_of

from codend.engine.sources.contract import Entry, Sample
from codend.engine.sources.walk import walk

V1, V2 = "IFCB1_2010_032_120000", "D20220522T003051_IFCB134"


def cell(number, width=40, height=24):
    """A dark block on a noisy grey background."""
    pixels = np.random.default_rng(number).integers(168, 178, (height, width), np.uint8)
    pixels[height // 3 : height // 2 + 1, width // 4 : width // 4 + 3 + number % 9] = 70
    return pixels


def bin_files(name, images, places=None, header="runTime: {run}\ninhibitTime: {inhibit}\n"):
    """A trigger a second, each busy for 0.1 s. None gives no image. `places`: (trigger, x, y)."""
    lines, roi = [], bytearray(name.startswith("IFCB"))
    for n, image in enumerate(images, start=1):
        trigger, x, y = places[n - 1] if places else (n, 0, 0)
        height, width = (0, 0) if image is None else image.shape
        box = [x, y, width, height, len(roi)]
        if name.startswith("IFCB"):
            cells = [trigger, *[0] * 6, trigger - 0.9, trigger, *box, -0.2, ""]
        else:
            cells = [trigger, n, *[0] * 11, *box, -999, 0, 0, 0, n, n / 10]
        lines.append(",".join(map(str, cells)) + "\r\n")
        roi += b"" if image is None else image.tobytes()
    header = header.format(run=len(images), inhibit=len(images) / 10)
    parts = {"hdr": header.encode(), "adc": "".join(lines).encode(), "roi": bytes(roi)}
    return {f"{name}.{part}": content for part, content in parts.items()}


def ecotaxa_files(ids, sample="net1", validated=(), encoding="utf-8", first=0):
    """A table, and its images in a folder beside it. `validated` maps ids to categories."""
    header = "object_id img_file_name sample_id object_date object_time"
    header += " object_annotation_status object_annotation_category"
    rows, files = [header.split(), ["[t]"] * 7], {}
    for n, id in enumerate(ids, first):
        note = ["validated", validated[id]] if id in validated else ["predicted", "detritus"]
        rows.append([id, f"images/{n}.jpg", sample, "20140420", "420", *note])
        files[f"images/{n}.jpg"] = jpeg(n)
    table = "".join("\t".join(row) + "\n" for row in rows).encode(encoding)
    return {"ecotaxa_net.tsv": table, **files}


def table_files(*rows, name="ecotaxa_a.tsv", first=0, **shared):
    """A row and an image for each dict of cells, which add to the `shared` ones."""
    rows = [
        {"object_id": f"o{n}", "img_file_name": f"{n}.jpg", "sample_id": "s", **shared, **row}
        for n, row in enumerate(rows or [{}], first)
    ]
    lines = [rows[0], *(row.values() for row in rows)]
    table = "".join("\t".join(map(str, line)) + "\n" for line in lines).encode()
    return {name: table, **{f"{n}.jpg": jpeg(n) for n in range(first, first + len(rows))}}


@cache  # a zip holds the time at which it was made
def uvp6_export(method=zipfile.ZIP_DEFLATED):
    """Two casts of three objects, at 10, 20 and 30 m."""
    casts = {}
    for n in (1, 2):
        rows = [{"object_depth_min": d, "object_depth_max": d} for d in (10, 20, 30)]
        cells = {"object_date": 20210310, "object_time": f"0{n}1501", "sample_id": f"cast{n}"}
        cells |= {"acq_instrument": "uvp6", "acq_pixel": 73, "acq_volimage": 0.6}
        casts[f"cast{n}_Images.zip"] = zip_of(table_files(*rows, first=70 + 3 * n, **cells))
    return zip_of(casts, method)


def particle(number):
    return np.dstack([cell(number, 20 + number % 5, 24)] * 3) + np.uint8([0, 5, 9])


def flowcam_files(name="run", particles=7, first=0):
    """Four particles to a sheet, one a second from 14:00:01 local time, which is UTC + 2."""
    fields = "id image_x image_y image_w image_h cal_const elapsed_time timestamp collage_file"
    lines, sheets = ["017", "num-fields|9", *(f"{field}|int32" for field in fields.split())], {}
    for n in range(1, particles + 1):
        pixels, (number, place) = particle(first + n), divmod(n - 1, 4)
        (height, width, _), x, y = pixels.shape, place % 2 * 30, place // 2 * 26
        sheet = f"{name}_{number + 1:06}.tif"
        sheets.setdefault(sheet, np.zeros((52, 60, 3), np.uint8))
        sheets[sheet][y : y + height, x : x + width] = pixels
        cells = [n, x, y, width, height, 0.5544, n, f"2025-04-09T14:00:{n:02}.000", sheet]
        lines.append("|".join(map(str, cells)))
    summary = "Run:\n\tFluid Volume Imaged: 0.0971 ml\nDate/Time:\n\tStart:  2025-04-09 14:00:00\n"
    return {
        f"{name}.lst": "".join(line + "\r\n" for line in lines).encode("cp1252"),
        f"{name}.ctx": b"[General]\r\nLocationLatitude= \r\nRunStartTime=2025-04-09 12:00:00\r\n",
        f"{name}_run_summary.txt": summary.encode(),
        "cal_image_000001.tif": encode(cell(99), "TIFF"),
        **{sheet: encode(pixels, "TIFF") for sheet, pixels in sheets.items()},
        **{s[:-4] + "_bin.tif": encode(pixels[..., 0] > 0, "TIFF") for s, pixels in sheets.items()},
    }


def below(folder, files):
    return {f"{folder}/{name}": content for name, content in files.items()}


def read(root):
    """({id: content}, {id: reason}, {sample: Sample}, files passed over), repeats not resolved."""
    contents, reasons, samples, passed_over = {}, {}, {}, 0
    for source in walk(root):
        for item in source.items():
            if isinstance(item, Entry):
                assert item.id not in contents.keys() | reasons.keys()
                content = item.load()
                if isinstance(content, Exception):
                    reasons[item.id] = str(content)
                else:
                    contents[item.id] = content
            elif isinstance(item, Sample):
                samples[item.name] = item
            else:
                passed_over += 1
    return contents, reasons, samples, passed_over
