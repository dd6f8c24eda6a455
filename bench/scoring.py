"""The kernels against scikit-image, and the pipeline against its floor and InstanSeg."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import simplejpeg
import tifffile
from skimage.measure import label, regionprops_table

import slidemeter
import slidemeter_kernels as kernels
from harness import ROOT, WORK, mosaic, report, slide_of, timed, timed_command
from slidemeter.inference.embedded import EmbeddedRunner
from slidemeter.inference.manifest import load_model
from slidemeter.pipeline.coverage import Coverage
from slidemeter.pipeline.settings import Settings
from slidemeter.pipeline.tiling import plan_tiles
from slidemeter.preparation.tissue import find_tissue
from slidemeter.slides import Grid, open_slide, resolve_scale
from slidemeter.slides.jpeg import with_tables

OUT = WORK / "results"


def measuring():
    mask = mosaic()[1] > 0
    count = len(kernels.measure(mask)["area"])
    properties = ("area", "eccentricity", "solidity")
    theirs = timed(lambda: regionprops_table(label(mask), properties=properties), 3)
    ours = timed(lambda: kernels.measure(mask), 21)
    figure = f"{theirs.cpu_s / ours.cpu_s:.0f}× ({ours.cpu_s * 1000:.1f} ms for {count:,} objects)"
    report("`measure` against scikit-image", figure, "≥ 150×")


def floor(path):
    """Wall seconds to decode the level in use once, and to run the network on the same tiles.

    Also the share of the network's pixels that are halo or padding.
    """
    model, slide = load_model("nuclei"), open_slide(path)
    scale, runner = resolve_scale(slide.stated_scale, None), EmbeddedRunner(model)
    grid = Grid(slide, scale, model.mpp)
    with tifffile.TiffFile(path) as tiff:
        page = tiff.pages[slide.levels.index(grid.level)]
        segments = tiff.filehandle.read_segments(page.dataoffsets, page.databytecounts)
        streams = [with_tables(stream, page.jpegtables) for stream, _ in segments]

    def decode(part):
        for stream in streams[part::64]:
            simplejpeg.decode_jpeg(stream)

    with ThreadPoolExecutor(Settings().thread_count) as pool:
        searched = Coverage(find_tissue(slide, scale, pool).map, None, scale).searched()
        tiles = list(plan_tiles(grid, searched, model))
        pixels = [np.ascontiguousarray(grid.read(tile.window)) for tile in tiles]
        decoding = timed(lambda: list(pool.map(decode, range(64))))
        network = timed(lambda: list(pool.map(lambda tile: runner.run(tile).size, pixels)))
    halo = 1 - grid.width * grid.height / sum(tile[..., 0].size for tile in pixels)
    return decoding.wall_s, network.wall_s, halo


def pipeline(peers):
    slidemeter.score(slide_of(1), out=OUT)
    small = timed(lambda: slidemeter.score(slide_of(1), out=OUT), 5)
    report("1 mm², warm, file to written result", f"{small.wall_s:.2f} s")
    path, runs = slide_of(25), []
    for _ in range(3):
        decoding_s, network_s, halo = floor(path)
        cost = timed(lambda: slidemeter.score(path, out=OUT))
        runs.append((cost.wall_s / (decoding_s + network_s), cost, decoding_s, network_s))
    ratio, cost, decoding_s, network_s = sorted(runs)[1]
    busy = cost.cpu_s / cost.wall_s
    report("25 mm², warm", f"{cost.wall_s:.1f} s, {busy:.2f} cores busy")
    parts = f"decoding {decoding_s:.2f} s, network {network_s:.1f} s, {halo:.0%} of it halo"
    report("25 mm² against its floor", f"{ratio:.2f}× ({parts})", "≤ 1.3×")
    if peers:
        script = ROOT / "bench/instanseg_forward.py"
        theirs = json.loads(subprocess.check_output([peers, script]).splitlines()[-1])
        best, ours = min(theirs, key=theirs.get), cost.cpu_s / 25
        figure = f"{ours:.2f} against {theirs[best]:.1f} CPU s/mm², at its best setting: {best}"
        report("Against InstanSeg's forward pass", f"{theirs[best] / ours:.1f}× ({figure})", "≥ 5×")


def command_line():
    peaks = {}
    for area_mm2 in (1, 25, 100):
        cost, peaks[area_mm2] = timed_command("score", slide_of(area_mm2), "--out", OUT)
        figure = f"{cost.wall_s:.1f} s, {peaks[area_mm2]:.0f} MB"
        report(f"`slidemeter score`, {area_mm2} mm², with start-up", figure, "< 1,500 MB")
    report("Peak memory, 25 to 100 mm²", f"{peaks[100] / peaks[25] - 1:+.0%}", "< 25%")
    cost, peak = timed_command(
        "score", slide_of(25), "--out", OUT, "--export", "geojson,labels,csv"
    )
    report("25 mm² with every export", f"{cost.wall_s:.1f} s, {peak:.0f} MB")
    for name in ("labels.tif", "objects.geojson"):
        exported = OUT / slide_of(25).stem / name
        cost, peak = timed_command("measure", exported, "--mpp", 0.25)
        report(f"`slidemeter measure` on its `{name}`", f"{cost.wall_s:.1f} s, {peak:.0f} MB")
    report("`slidemeter --help`", f"{timed_command('--help')[0].wall_s:.2f} s", "≤ 0.3 s")
