"""The stage in which an assay's models search an image, each by its task."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain

from slidemeter.assays.assay import Assay
from slidemeter.clock import Clock
from slidemeter.inference.manifest import Model
from slidemeter.pipeline.bags import attended_tiles, bag_of
from slidemeter.pipeline.detectors import classes
from slidemeter.pipeline.detectors.instances import InstanceFinder
from slidemeter.pipeline.detectors.object_maps import cell_fields
from slidemeter.pipeline.detectors.points import PointFinder
from slidemeter.pipeline.search import Engine, Search, planned
from slidemeter.pipeline.stages import OpenImage, SearchArea
from slidemeter.preparation.coarse_map import ClassMap
from slidemeter.results.objects import ObjectWriter
from slidemeter.slides import Grid

# Told how many of an image's tiles are done, and of how many. What it raises ends the scoring.
Progress = Callable[[int, int], None]


class Detection:
    """One image's search. Objects go to a writer; `class_map` and `oversized` are kept here."""

    def __init__(
        self, assay: Assay, image: OpenImage, area: SearchArea, engine: Engine, clock: Clock
    ) -> None:
        self._assay, self._image, self._area = assay, image, area
        self._engine, self._clock = engine, clock
        self.class_map: ClassMap | None = None
        self.oversized = 0

    def run(
        self, models: Sequence[Model], writer: ObjectWriter, crop: int, progress: Progress
    ) -> None:
        done = 0

        def on_done(count: int) -> None:
            nonlocal done
            done += count
            progress(done, sum(len(search.tiles) for search in searches))

        searches = [self._planned(model, on_done) for model in models]
        on_done(0)
        for search in searches:
            if search.model.task == "regions":
                self._map_classes(search)
            elif search.model.takes_whole_tiles:
                tiles, self.class_map = attended_tiles(search, self._image)
                writer.add(tiles, None, crop)
            elif search.model.task == "points":
                self._find_points(search, writer, crop)
            else:
                self._find_instances(search, writer, crop)

    def _planned(self, model: Model, on_done: Callable[[int], None]) -> Search:
        area, grid = self._area, Grid(self._image.slide, self._image.scale, model.mpp)
        wanted = area.coverage.searched(self._assay.reach_um if model.task == "regions" else 0)
        if model.takes_whole_tiles:
            tiles = bag_of(self._image, grid, area, model)
        elif area.fault:
            tiles = []
        else:
            model, tiles = planned(grid, wanted, model, self._engine.device)
        return Search(grid, tiles, model, self._engine, self._clock, on_done, area.recolour)

    def _map_classes(self, search: Search) -> None:
        model, area, size_um = search.model, self._area, self._image.size_um
        classes.check_size(model, size_um)
        with search.answers(partial(classes.in_cores, model, self._engine.device)) as batches:
            tissue = classes.usable_cells(model, area.clean, area.unusable, size_um)
            parts, keeps_tiles = chain.from_iterable(batches), self._assay.keeps_probabilities
            found = classes.class_map(model, parts, tissue, size_um, keeps_tiles)
        self.class_map = classes.cleaned_classes(found, model)

    def _find_points(self, search: Search, writer: ObjectWriter, crop: int) -> None:
        slide, scale = self._image.slide, self._image.scale
        finder = PointFinder(search.model, self._engine.device, scale, slide.width, slide.height)
        with search.answers(finder.in_tiles) as tiles:
            for found in tiles:
                covered = self._area.coverage.holds(found)
                writer.add({name: column[covered] for name, column in found.items()}, None, crop)

    def _find_instances(self, search: Search, writer: ObjectWriter, crop: int) -> None:
        assert self._assay.objects
        grid, sizes = self._image.shape_grid, self._assay.objects.size_range_um2
        finder = InstanceFinder(grid, search.model, self._engine.device, sizes, self._clock)
        writer.add_fields(cell_fields(search.model))
        given = self._image.options
        classifiers = [given.get(each.name) for each in self._assay.options if each.classes_objects]
        with search.finished(finder.in_tiles, finder.on_host) as tiles:
            for objects, oversized in finder.joined(tiles):
                for classifier in filter(None, classifiers):
                    objects.columns.update(classifier.classed(objects.columns))
                covered = self._area.coverage.holds(objects.columns)
                writer.add(*objects if covered.all() else objects.where(covered), crop)
                self.oversized += oversized
