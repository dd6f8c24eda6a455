"""Drawn slides. `python -m slidemeter.benchmark.synthetic FILE...` writes some."""

import argparse
import math
from pathlib import Path

import numpy as np

from slidemeter.assays.registry import ASSAYS
from slidemeter.preparation.stain import IRON
from slidemeter.slides import Pixels
from slidemeter.slides.drawn import MPP, draw_cytospin, draw_tissue
from slidemeter.slides.vips import write_pyramid
from slidemeter.tables import csv_text


def drawn_for(assay: str) -> Pixels:
    """A patch in the assay's stain, at `MPP`."""
    if ASSAYS[assay].stain == IRON:
        return draw_cytospin(1008, 1008)[0].repeat(4, axis=0).repeat(4, axis=1)
    return draw_tissue(2240, 2240).rgb


def side_px(area_mm2: float) -> int:
    return round(math.sqrt(area_mm2) * 1000 / MPP)


def write_square(patch: Pixels, path: Path, area_mm2: float) -> Path:
    """A JPEG pyramid that repeats the patch, with no bare glass."""
    write_pyramid(np.ascontiguousarray(patch), path, MPP, (side_px(area_mm2),) * 2)
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description="Draw slides, each more varied than the last.")
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE")
    parser.add_argument("--truth", type=Path, metavar="CSV", help="write each one's area SD")
    options, rows = parser.parse_args(), []
    for seed, path in enumerate(options.files):
        drawn = draw_tissue(4800, 3600, seed, on_glass=True, spread=0.16 + 0.04 * seed)
        path.parent.mkdir(parents=True, exist_ok=True)
        write_pyramid(drawn.rgb, path, MPP)
        areas_um2 = np.bincount(drawn.labels.ravel())[1:] * MPP**2
        rows.append({"slide": path.stem, "true_area_sd_um2": round(areas_um2.std(ddof=1), 2)})
    if options.truth:
        options.truth.write_text(csv_text([*rows[0]], rows), "utf-8", newline="")


if __name__ == "__main__":
    main()
