"""A sample's row, from what one source says of it and what others have said.

The column `acquisitions` holds, as JSON, each of an EcoTaxa sample's with the source that gave it.
So two zips of one sample add up, and a zip beside its unpacked copy does not.
"""

import json
import logging
from dataclasses import asdict, replace
from typing import Any

from ..sources.acquisitions import described
from ..sources.contract import Acquisition, Sample

log = logging.getLogger(__name__)

_STATED = ("volume_ml", "latitude", "longitude", "depth_min_m", "depth_max_m", "pixel_um")


def sample_row(sample: Sample, source: str, known: dict[str, Any] | None) -> dict[str, Any]:
    """Another source, such as a damaged copy, never takes away what is `known`."""
    acquisitions, other = None, known if known and known["source"] != source else {}
    if sample.acquisitions:
        sample, acquisitions = _with_stored(
            sample, source, known["acquisitions"] if known else None
        )
    elif other:
        sample = replace(sample, **{n: other[n] for n in _STATED if getattr(sample, n) is None})
    time, top, bottom = sample.time, sample.depth_min_m, sample.depth_max_m
    if other.get("time") is not None and (time is None or sample.instrument):
        time = other["time"]
    return {
        "sample": sample.name,
        "time": time,
        "instrument": sample.instrument,
        "source": source,
        **{name: getattr(sample, name) for name in _STATED},
        "depth_m": None if top is None or bottom is None else (top + bottom) / 2,
        "acquisitions": acquisitions,
    }


def _with_stored(sample: Sample, source: str, stored: str | None) -> tuple[Sample, str]:
    records = {one["name"]: one for one in json.loads(stored or "[]") if one["source"] != source}
    for acquisition in sample.acquisitions:
        stated = {name: value for name, value in asdict(acquisition).items() if value is not None}
        earlier = records.get(acquisition.name, asdict(acquisition) | {"source": source})
        # Tables with no acq_id, and a profile in several tables, each give a part of the depths.
        depths = [*(earlier["depths"] or ()), *(acquisition.depths or ())]
        span = {"depths": (min(depths), max(depths))} if depths else {}
        records[acquisition.name] = earlier | stated | span
    fields = ({k: v for k, v in one.items() if k != "source"} for one in records.values())
    whole = described(sample, [Acquisition(**one) for one in fields])
    if whole.volume_ml is None and any(one.volume_ml for one in whole.acquisitions):
        log.warning(
            "The acquisitions of %s stand for different volumes, so it has no concentration. "
            "Give each size fraction a sample_id of its own, and classify again",
            sample.name,
        )
    return whole, json.dumps([records[name] for name in sorted(records)], ensure_ascii=False)
