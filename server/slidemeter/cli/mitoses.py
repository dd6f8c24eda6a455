"""The `--mitoses` form of `slidemeter measure`."""

import argparse
import json
import math
from pathlib import Path

from slidemeter.errors import UsageError
from slidemeter.tables import printable


def corner(text: str) -> tuple[float, float]:
    x, y = map(float, text.split(","))
    if not (0 <= x < math.inf and 0 <= y < math.inf):
        raise ValueError(text)
    return x, y


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--mitoses", type=Path, metavar="FILE", help="count marked mitotic figures in 2.37 mm²")
    add("--field", type=corner, metavar="X,Y", help="that field's top left corner, in pixels")


def run(options: argparse.Namespace) -> int:
    from slidemeter.files import replace_file
    from slidemeter.mitoses import count_mitoses
    from slidemeter.results.record import plain

    if any(vars(options)[key] for key in ("inputs", "case", "cutoffs", "export", "stratified")):
        raise UsageError(
            "--mitoses goes with no INPUT, --case, --cutoffs, --export or --stratified"
        )
    if options.field and options.roi:
        raise UsageError("give the field by --field or by --roi, not both")
    found = count_mitoses(
        options.mitoses,
        options.mpp,
        options.image,
        options.field or options.roi,
        options.classes,
        options.roi_classes,
    )
    if options.out:
        target = options.out / f"{options.mitoses.stem}.mitoses.json"
        replace_file(target, json.dumps(plain(found), indent=1).encode())
    field, classes = found.field, "".join(f" '{name}'" for name in found.classes)
    lines = [
        f"{found.name}: mitotic count {found.mitotic_count} ({found.group}) in a "
        f"{field.source} field of {field.area_mm2:.2f} mm²",
        f"The field is {field.width_px:.0f} x {field.height_px:.0f} px, from "
        f"({field.x:.0f}, {field.y:.0f}). Marks{classes} in all: {found.marked_count}.",
        *found.notes,
        "The groups are those for canine cutaneous mast cell tumours. For research use only.",
    ]
    print(json.dumps(plain(found)) if options.json else "\n".join(map(printable, lines)))
    return 0
