"""Morphometry's CPU time per mm² against that of other pipelines."""

import json
import statistics
import sys

import numpy as np

from harness import ONE_THREAD, ROOT, WORK, output_of, report
from slidemeter.benchmark.local import measure_locally
from slidemeter.pipeline.settings import Settings
from slides import FIELD_MM2, READER_MM2, SLIDE_MM2, slide_of
from tissue import patch


def against_peers(python):
    ours, fp32 = _ours(Settings(), SLIDE_MM2, 3), _ours(Settings(precision="fp32"), READER_MM2, 1)
    figure = f"{ours:.2f} CPU s/mm²; {fp32:.2f} with `--precision fp32`"
    report("Morphometry on a TIFF, file to result", figure)

    def against(what, theirs, target=""):
        figure = f"{theirs / ours:.1f}× ({theirs:.1f} CPU s/mm²); {theirs / fp32:.1f}× in fp32"
        report(f"Against {what}", figure, target)

    np.save(tiles := WORK / "peer-tiles.npy", patch("colon")[:3000, :3000])
    against("HistomicsTK's 40x defaults", _answer(python, "histomicstk_tiles.py", tiles), "≥ 20×")
    recipe = _answer(sys.executable, "paper_recipe.py", slide_of(1))
    against("the paper's recipe: OpenSlide, our model in fp32, scikit-image", recipe)


def _ours(settings, area_mm2, runs):
    """The median over as many processes."""
    warm_up, slides = slide_of(FIELD_MM2), [slide_of(area_mm2)]
    levels = [measure_locally(settings, WORK, warm_up, slides, 1) for _ in range(runs)]
    return statistics.median(level.cpu_s / level.samples[0].area_mm2 for level in levels)


def _answer(python, script, *arguments):
    printed = output_of(python, ROOT / "bench" / script, *arguments, **ONE_THREAD)
    return json.loads(printed.splitlines()[-1])
