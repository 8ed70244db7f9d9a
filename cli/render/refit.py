"""What a refit gained, in words."""

from pathlib import Path
from typing import TYPE_CHECKING

from ...engine.wording import many
from .console import print_facts
from .tables import format_cell

if TYPE_CHECKING:
    from ...review import Gain


def print_gain(gain: "Gain", run: Path, bundle: Path | None) -> None:
    of = "the whole run, by its draws" if gain.weighted else "the checked images"
    accuracy = f"{gain.before:.1%} to {gain.after:.1%}"
    outcome = "The model's own answers stand: the labels show no clear gain."
    if gain.adopted:
        outcome = "Refitted to these classes alone." if gain.new_site else "Refitted."
    caveat = (
        f"{1 - gain.covered:.0%} of the run is unlike any of them, and is not measured: "
        f"codend draw {run} -n 300"
    )
    print_facts(
        [
            ("Outcome", f"{outcome} Learnt from {many(gain.labels, 'checked label')}."),
            ("Accuracy", f"{accuracy}, cross-validated, on {of}"),
            ("", f"{gain.mended:,} mended, {gain.spoilt:,} spoilt"),
            ("", None if gain.weighted or gain.spans_run else caveat),
            ("New classes", format_cell(", ".join(gain.new_classes)) or None),
            ("Run", f"{run}: {gain.changed:,} of {many(gain.images, 'label')} changed"),
            ("Bundle", bundle),
        ]
    )
