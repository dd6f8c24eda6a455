"""Show a slide's size, levels, scale and reader."""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

from slidemeter.errors import InputError, ScaleError
from slidemeter.tables import printable
from slidemeter_client.errors import on_command_line


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("inputs", nargs="+", type=Path, metavar="INPUT", help="slides, images or folders of them")
    add("--json", action="store_true", help="print a line of JSON for each slide")


def run(options: argparse.Namespace) -> int:
    from slidemeter.slides import find_slides

    status = 0
    for path in find_slides(options.inputs):
        try:
            facts = _facts(path)
        except InputError as error:
            print(printable(f"{path}: {error}"), file=sys.stderr)
            status = 1
        else:
            print(json.dumps(facts) if options.json else _as_text(facts))
    return status


def _facts(path: Path) -> dict[str, Any]:
    from slidemeter.slides import open_slide, resolve_scale

    slide = open_slide(path)
    try:
        scale = resolve_scale(slide.stated_scale, None).as_record()
    except ScaleError as error:
        scale = {"mpp": None, "mpp_fault": on_command_line(error)}
    return {
        "input": printable(str(path)),
        "format": slide.format,
        "reader": slide.reader,
        "width_px": slide.width,
        "height_px": slide.height,
        "levels_px": [(level.width, level.height) for level in slide.levels],
        **scale,
    }


def _as_text(facts: dict[str, Any]) -> str:
    scale = facts.get("mpp_fault") or f"{facts['mpp']:.4g} µm/px ({facts['mpp_source']})"
    return (
        f"{facts['input']}\n"
        f"  format  {facts['format']}\n"
        f"  reader  {facts['reader']}\n"
        f"  size    {facts['width_px']} x {facts['height_px']} px\n"
        f"  levels  {', '.join(f'{width} x {height}' for width, height in facts['levels_px'])}\n"
        f"  scale   {scale}"
    )
