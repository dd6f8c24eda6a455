"""The kernels against scikit-image, each assay against its floor, and each reader."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import simplejpeg
import tifffile
from skimage.measure import label, regionprops_table

import slidemeter
import slidemeter_kernels as kernels
from harness import OUT, WORK, report, timed, timed_in_process
from slidemeter.benchmark.figures import wall_stages_s
from slidemeter.benchmark.local import measure_locally
from slidemeter.inference.devices.cpu import Device
from slidemeter.inference.embedded import EmbeddedRunner
from slidemeter.pipeline.search import planned
from slidemeter.pipeline.settings import Settings
from slidemeter.pipeline.stages import OpenImage, map_tissue
from slidemeter.slides import Box, Grid, open_slide, resolve_scale
from slidemeter.slides.chunks import chunks_under
from slides import ASSAY_MM2, FIELD_MM2, FORMATS, READER_MM2, SLIDE_MM2, biopsy, slide_of
from tissue import nucleus_mask

FLOOR_SHARE = 0.2
SCANNERS_FORMATS = "JPEG SVS", "RGB JPEG 2000 SVS", "DICOM"


def measuring():
    mask = nucleus_mask()
    count = len(kernels.measure(mask)["area"])
    properties = ("area", "eccentricity", "solidity")
    theirs = timed(lambda: regionprops_table(label(mask), properties=properties), 3)
    ours = timed(lambda: kernels.measure(mask), 21)
    figure = f"{theirs.cpu_s / ours.cpu_s:.0f}× ({ours.cpu_s * 1000:.1f} ms for {count:,} objects)"
    report("`measure` against scikit-image", figure, "≥ 150×")


class Floor:
    """To decode the tissue once, at the finest scale in use, and to run the assay's networks.

    `halo` is the share of the networks' pixels that are halo or padding.
    """

    def __init__(self, path, assay, pool):
        settings, slide, self._pool = Settings(assay), open_slide(path), pool
        scale = resolve_scale(slide.stated_scale, None)
        stain = (models := settings.load_models())[0].stain
        image, device = OpenImage(path, slide, scale, None, {}), Device(models, None)
        searched = map_tissue(image, stain, pool).coverage.searched()
        self._calls, kept_px = [], 0
        for model in sorted(models, key=lambda each: -each.mpp):
            runner, grid = EmbeddedRunner(model), Grid(slide, scale, model.mpp)
            tiles = planned(grid, searched, model, device)[1]
            for tile in tiles:
                self._calls.append((runner, np.ascontiguousarray(grid.read(tile.window))))
                kept_px += tile.core.width * tile.core.height
        self.halo = 1 - kept_px / sum(pixels[..., 0].size for _, pixels in self._calls)
        self._streams, self._side = _stored_tiles(path, grid, tiles)

    def seconds(self):
        """Wall seconds of the decoding, and of the networks."""

        def decode(part):
            for stream in self._streams[part::64]:
                simplejpeg.decode_jpeg(stream, min_height=self._side, min_width=self._side)

        decoding = timed(lambda: [*self._pool.map(decode, range(64))])
        networks = timed(lambda: [*self._pool.map(lambda c: c[0].run(c[1]).size, self._calls)])
        return decoding.wall_s, networks.wall_s


def _stored_tiles(path, grid, tiles):
    """The JPEG streams under the tiles' cores, and the side to which each is decoded."""
    with tifffile.TiffFile(path) as tiff:
        pages = [page for page in tiff.pages if page.is_tiled]
        page = [page for page in pages if page.imagewidth >= grid.level.width][-1]
        side = page.tilewidth // (page.imagewidth // grid.level.width)
        whole = Box(0, 0, grid.level.height, grid.level.width)
        places = {p for tile in tiles for p in chunks_under(tile.core.clipped(whole), (side, side))}
        indices = [row * page.chunked[1] + column for row, column in places]
        offsets, counts = (np.take(a, indices) for a in (page.dataoffsets, page.databytecounts))
        return [stream for stream, _ in tiff.filehandle.read_segments(offsets, counts)], side


def assays():
    for assay, area_mm2 in ASSAY_MM2.items():
        _against_floor(f"{assay}, {area_mm2:g} mm²", slide_of(area_mm2, assay, "JPEG SVS"), assay)


def _against_floor(what, path, assay):
    """The median of three pairs of runs."""
    slidemeter.score(slide_of(1, assay), assay, out=OUT)
    folder = slidemeter.score(path, assay, out=OUT).folder
    with ThreadPoolExecutor(Settings().thread_count) as pool:
        floor = Floor(path, assay, pool)
        pairs = [(floor.seconds(), timed_in_process(path, assay)) for _ in range(3)]
    (decoding_s, network_s), cost = sorted(pairs, key=lambda p: p[1].wall_s / sum(p[0]))[1]
    document = slidemeter.load_result(folder).document
    tissue_mm2, floor_s = document["quality"]["analysed_area_mm2"], decoding_s + network_s
    per_mm2 = f"{cost.wall_s / tissue_mm2:.3f} s and {cost.cpu_s / tissue_mm2:.3f} CPU s per mm²"
    share = document["timing"]["quality_s"] / document["timing"]["total_s"]
    warm = f"{cost.wall_s:.1f} s; of its {tissue_mm2:.1f} mm² of tissue, {per_mm2}"
    report(f"{what}, warm", warm)
    report(
        f"{what}, against its floor",
        f"{cost.wall_s / floor_s:.2f}× (decoding {decoding_s:.2f} s, network {network_s:.1f} s, "
        f"{floor.halo:.0%} of it halo)",
        f"≤ {1 + max(FLOOR_SHARE, 2 * decoding_s / floor_s):.2f}×",
    )
    report(f"{what}, finding artefacts", f"{share:.0%} of the time", "≤ 10%")


def by_format():
    """Each assay's CPU time per mm² of tissue, on what scanners write."""
    for assay in ASSAY_MM2:
        slidemeter.score(slide_of(1, assay), assay, out=OUT)
        paths = {name: slide_of(READER_MM2, assay, name) for name in SCANNERS_FORMATS}
        costs = {}
        for name, path in (paths | {"biopsy": biopsy(assay)}).items():
            began, result = time.process_time(), slidemeter.score(path, assay, out=OUT)
            area_mm2 = result.document["quality"]["analysed_area_mm2"]
            costs[name] = (time.process_time() - began) / area_mm2
        figure = "; ".join(f"{name} {cost:.3f}" for name, cost in costs.items())
        report(f"{assay}, {READER_MM2:g} mm², CPU s/mm²", figure)
        report(
            "The biopsy against dense tissue",
            f"{costs['biopsy'] / costs['JPEG SVS']:.2f}×",
            "≤ 1.25×",
        )


def readers():
    """Each in a process of its own, as `slidemeter bench` does it."""
    for format in FORMATS:
        small, large = (slide_of(area, format=format) for area in (FIELD_MM2, READER_MM2))
        level = measure_locally(Settings(), WORK, small, [large], 1)
        (sample,) = level.samples
        share = {name: s / sample.latency_s for name, s in wall_stages_s(sample).items()}
        report(
            f"{format}, {READER_MM2:g} mm², warm",
            f"{level.wall_s / sample.area_mm2:.3f} s/mm², "
            f"{share['decode']:.0%} of it decoding and {share['tissue']:.0%} finding tissue; "
            f"{level.peak_memory_mb:.0f} MB",
        )


def colour():
    for path in (slide_of(1), slide_of(SLIDE_MM2)):
        result = slidemeter.score(path, colour="macenko", colour_reference=slide_of(1))
    timing = result.document["timing"]
    share = f"{timing['colour_s'] / timing['decode_s']:.2f}× ({timing['colour_s']:.2f} s)"
    report(f"`--colour macenko`, {SLIDE_MM2:g} mm², against decoding", share, "< 1×")
