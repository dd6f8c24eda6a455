"""The command line from one field to a whole slide, each output, and `slidemeter bench`."""

import shutil
import statistics
import tempfile
from functools import partial
from pathlib import Path

import slidemeter
from harness import OUT, WORK, report, timed, timed_command, timed_scoring
from slidemeter.benchmark.run import BenchmarkPlan, run_benchmark
from slidemeter.exports import EXPORTS
from slidemeter.pipeline.settings import Settings
from slidemeter.results.folders import OBJECTS_FILE
from slidemeter.results.objects import StoredObjects
from slidemeter.slides.drawn import MPP
from slides import FIELD_COUNT, FIELD_MM2, SHRINK, SLIDE_MM2, WHOLE_MM2, biopsy, fields, slide_of

MEMORY_TARGET = "< 1,500 MB"


def command_line():
    report("`slidemeter --help`", f"{timed_command('--help')[0].wall_s:.2f} s", "≤ 0.3 s")
    field_s = statistics.median(timed_scoring(slide_of(FIELD_MM2))[0].wall_s for _ in range(5))
    report("One field, from a cold command line", f"{field_s:.2f} s", "< 2 s")
    _scored(f"An SVS of {SLIDE_MM2:g} mm²", slide_of(SLIDE_MM2, format="JPEG SVS"))
    _scored(f"A biopsy on {WHOLE_MM2:g} mm² of glass", biopsy())
    shutil.rmtree(out := WORK / "batch", ignore_errors=True)
    for what in (f"A batch of {FIELD_COUNT} fields", "The same again, all skipped"):
        cost, peak = timed_command("score", fields(), "--mpp", MPP, "--out", out)
        each = f"{1000 * cost.wall_s / FIELD_COUNT:.0f} ms each"
        report(what, f"{cost.wall_s:.1f} s, {each}; {_busy(cost)}; {peak:.0f} MB")


def whole_slide():
    _scored(f"{WHOLE_MM2:g} mm²", slide_of(WHOLE_MM2))


def _scored(what, path):
    cost, peak = timed_scoring(path)
    document = slidemeter.load_result(OUT / path.stem).document
    tissue_mm2, count = document["quality"]["analysed_area_mm2"], document["scores"]["count"]
    report(
        f"{what}, command line ({tissue_mm2:.1f} mm² of tissue, {count:,} nuclei)",
        f"{cost.wall_s:.1f} s, {cost.wall_s / tissue_mm2:.3f} s/mm²; {_busy(cost)}; {peak:.0f} MB",
        MEMORY_TARGET,
    )


def _busy(cost):
    return f"{cost.cpu_s / cost.wall_s:.2f} cores busy"


def outputs():
    slidemeter.score(slide_of(FIELD_MM2), out=OUT, export=EXPORTS)
    result = slidemeter.score(slide_of(SLIDE_MM2), out=OUT)
    timing = result.document["timing"]
    scoring_s = timing["total_s"] - timing["exports_s"]

    def against_scoring(what, seconds):
        figure = f"{seconds / scoring_s:.2f}× ({seconds:.2f} against {scoring_s:.1f} s)"
        report(f"{what}, {SLIDE_MM2:g} mm², against the scoring", figure, "≤ 1×")

    against_scoring("The report", timing["exports_s"])
    with tempfile.TemporaryDirectory(dir=WORK) as folder:
        for name, write in EXPORTS.items():
            with StoredObjects(result.folder / OBJECTS_FILE) as objects:
                cost = timed(partial(write, result.record, objects, Path(folder)))
            against_scoring(f"`--export {name}`", cost.wall_s)
        cost, peak = timed_command("measure", Path(folder, "labels.tif"), "--mpp", MPP)
        report("`slidemeter measure` on its `labels.tif`", f"{cost.wall_s:.1f} s, {peak:.0f} MB")


def concurrency():
    area_mm2 = 2 / SHRINK
    plan = BenchmarkPlan(Settings(), [slide_of(area_mm2)], area_mm2, (1, 2, 4))
    figures = run_benchmark(plan, WORK, lambda message: None)
    row = "{slides_per_hour:,.0f} an hour; p50 {p50_s:.2f} s, p99 {p99_s:.2f} s"
    for level in figures["levels"]:
        what = f"`slidemeter bench`, {area_mm2:g} mm², {level['concurrency']} at once"
        report(what, f"{row.format(**level)}; {level['peak_memory_mb']:.0f} MB")
    report("Its bottleneck", "{stage}, {percent:.0f}% of the time".format(**figures["bottleneck"]))
