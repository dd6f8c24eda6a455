"""Scoring slides with a model."""

from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Self

from slidemeter.annotations.regions import Marking, placed, read_regions
from slidemeter.assays import morphometry
from slidemeter.assays.cutoffs import load_cutoffs
from slidemeter.exports.pictures import Pictures
from slidemeter.inference.runner import open_runner
from slidemeter.objects import ObjectWriter
from slidemeter.pipeline.coverage import Coverage
from slidemeter.pipeline.draft import Analysed, Draft, Method, produce
from slidemeter.pipeline.folders import Destination
from slidemeter.pipeline.instances import InstanceFinder, TileObjects
from slidemeter.pipeline.nuclei import standard_grid
from slidemeter.pipeline.parallel import in_order
from slidemeter.pipeline.settings import Settings
from slidemeter.pipeline.tiling import Tile, in_blocks, plan_tiles
from slidemeter.preparation.tissue import find_tissue
from slidemeter.result import MAPS_FOLDER, Document, ImageRecord, Result, crop_file
from slidemeter.slides import Grid, Scale, Slide, open_slide, resolve_scale
from slidemeter.slides.fingerprint import Fingerprint
from slidemeter.tables import printable

# Told how many of an image's tiles are done, and of how many. What it raises ends the scoring.
Progress = Callable[[int, int], None]
BLOCKS_AHEAD_PER_THREAD = 3


class Scorer:
    """A loaded model and its threads. Several threads may score with it at once."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.model = settings.load_model()
        self._marking = read_regions(settings.roi) if settings.roi else None
        self._cutoffs = load_cutoffs(settings.cutoffs, "model") if settings.cutoffs else None
        self.runner = open_runner(self.model, settings.triton)
        self._threads = settings.thread_count
        self._pool = ThreadPoolExecutor(self._threads, "slidemeter")

    def score(
        self,
        paths: Sequence[Path],
        case: str | None = None,
        destination: Destination | None = None,
        progress: Progress = lambda done, total: None,
    ) -> Result:
        """One slide, or the crops of the named case. Raises `InputError` if none can be read."""
        method = Method(
            partial(self._analyse, progress), "all_tissue", self._provenance, self._cutoffs
        )
        return produce(paths, case, method, self.settings, destination)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self.runner.close()
        self._pool.shutdown(cancel_futures=True)

    def _provenance(self) -> Document:
        model = self.model
        return {
            "method": "model",
            "models": [{"name": model.name, "sha256": model.sha256, "limits": model.limits}],
            "inference": self.runner.vouch(),
        }

    def _analyse(
        self, progress: Progress, path: Path, writer: ObjectWriter, crop: int, draft: Draft
    ) -> Analysed:
        with draft.clock.stage("open"):
            slide, scale, marking = self._open(path)
        with Fingerprint(slide.files) as fingerprint:
            with draft.clock.stage("tissue"):
                tissue = find_tissue(slide, scale, self._pool)
                coverage = Coverage(tissue.map, marking, scale)
            grid = Grid(slide, scale, self.model.mpp)
            shape_grid = standard_grid(slide.width, slide.height, scale)
            sizes = morphometry.SMALLEST_NUCLEUS_UM2, morphometry.LARGEST_NUCLEUS_UM2
            finder = InstanceFinder(grid, shape_grid, self.model, self.runner, sizes, draft.clock)
            fault = tissue.fault()
            tiles = [] if fault else list(plan_tiles(grid, coverage.searched(), self.model))
            oversized = 0
            with closing(self._searched(finder, tiles, progress)) as searched:
                for found in finder.joined(searched):
                    writer.add(coverage.within(found.objects), crop)
                    oversized += found.oversized
            sha256 = fingerprint.sha256()

        maps = draft.folder / MAPS_FOLDER
        maps.mkdir(exist_ok=True)
        tissue.map.save(maps / crop_file("tissue.png", crop, draft.is_case))
        record = ImageRecord(
            name=printable(path.name or path.resolve().name),
            sha256=sha256,
            format=slide.format,
            reader=slide.reader,
            width_px=slide.width,
            height_px=slide.height,
            **scale.as_record(),
            shape_pixel_px=shape_grid.pixel_px,
            qupath_origin_px=slide.bounds_origin,
            analysed_area_mm2=coverage.area_mm2(slide.width, slide.height),
            fault=fault,
        )
        # A case's crops are opened again for the report, and not all held meanwhile.
        opener = partial(open_slide, path) if draft.is_case else lambda: slide
        notes = [scale.note] if scale.note else []
        return Analysed(record, Pictures(record, opener, tissue), marking, notes, oversized)

    def _open(self, path: Path) -> tuple[Slide, Scale, Marking | None]:
        slide = open_slide(path)
        scale = resolve_scale(slide.stated_scale, self.settings.mpp)
        scale.require(self.model.finest_mpp, self.model.coarsest_mpp, "the nucleus model")
        if self._marking is None:
            return slide, scale, None
        return slide, scale, placed(self._marking, slide.bounds_origin, slide.width, slide.height)

    def _searched(
        self, finder: InstanceFinder, tiles: list[Tile], progress: Progress
    ) -> Generator[TileObjects, None, None]:
        blocks = in_blocks(tiles, self.model, self.settings.block_size, self._threads)
        ahead = BLOCKS_AHEAD_PER_THREAD * self._threads
        progress(done := 0, len(tiles))
        with closing(in_order(self._pool, finder.in_block, blocks, ahead)) as answers:
            for answer in answers:
                yield from answer
                progress(done := done + len(answer), len(tiles))
