"""A job's result as it was written, held in memory for review."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from slidemeter.annotations.regions import Region, placed, read_written_regions
from slidemeter.assays.registry import assay_named
from slidemeter.assays.subject import Subject
from slidemeter.preparation.artefacts import judged_regions
from slidemeter.preparation.coarse_map import ClassMap, CoarseMap
from slidemeter.results import folders
from slidemeter.results.objects import Columns, StoredObjects
from slidemeter.results.record import FAILED


class StoredResult:
    """A result folder's record, objects and maps. Row `i` of a column has the id `i + 1`.

    `slide_files` has the file of each option that describes the slide, as no result holds those.
    Without it, the result can be drawn, but not scored again.
    """

    def __init__(self, folder: Path, slide_files: Mapping[str, Path]) -> None:
        self.folder, self.record = folder, folders.read_record(folder)
        self.assay, self.images = assay_named(self.record.assay), self.record.images
        with self.opened() as objects:
            self.names, self.count = objects.names, len(objects)
        self._columns: Columns = {}
        self._tissue: dict[int, CoarseMap] = {}
        self._artefacts: dict[int, ClassMap | None] = {}
        self.subject = self._subject(slide_files)
        # What a reviewer may give here. An earlier version's result, or another model's, has less.
        kind, maps = self.assay.objects, self.subject.mapped_images()
        self.classes = tuple(kind.classes) if kind and "class" in self.names else ()
        for option in self.assay.options:
            if option.classes_objects and (classifier := self.subject.options.get(option.name)):
                self.classes = tuple(dict.fromkeys([*self.classes[:1], *classifier.classes]))
        self.noun = kind.noun if kind else "object"
        self.has_cells = self.noun == "cell"
        self.paints = [name for name in self.assay.paints if maps and name in maps[0][2].classes]
        self.can_refit = bool(self.classes) and "embedding" in self.names

    def opened(self) -> StoredObjects:
        return StoredObjects(self.folder / folders.OBJECTS_FILE)

    def columns(self, names: Sequence[str]) -> Columns:
        """Whole columns, which the caller must not change. Each is read once, and then kept."""
        if missing := [name for name in names if name not in self._columns]:
            with self.opened() as objects:
                self._columns.update(objects.columns(missing))
        return {name: self._columns[name] for name in names}

    def tissue(self, crop: int) -> CoarseMap:
        if crop not in self._tissue:
            self._tissue[crop] = CoarseMap.load(self._map_path(folders.TISSUE_MAP, crop))
        return self._tissue[crop]

    def artefacts(self, crop: int) -> ClassMap | None:
        if crop not in self._artefacts:
            self._artefacts[crop] = self._class_map(folders.ARTEFACT_MAP, crop)
        return self._artefacts[crop]

    def judged(self, regions: Sequence[Region]) -> Sequence[Region]:
        """The regions, with the faults that the pipeline would give them for their artefacts."""
        if regions and self.assay.judges_each_region and (flaws := self.artefacts(0)):
            return judged_regions(regions, self.tissue(0), flaws, self.images[0])
        return regions

    def _subject(self, slide_files: Mapping[str, Path]) -> Subject:
        record, first = self.record, self.images[0]
        frame = first.qupath_origin_px, first.width_px, first.height_px
        regions: Sequence[Region] = ()
        if record.scope == "regions":
            written = read_written_regions(self.folder / folders.REGIONS_FILE)
            regions = placed(written, *frame).regions
        options: dict[str, Any] = {}
        for option in self.assay.options:
            if not isinstance(given := record.provenance.settings.get(option.name), str):
                continue
            if option.on_image:
                if option.name not in slide_files:
                    continue
                given = str(slide_files[option.name])
            elif option.read:
                given = str(folders.option_path(self.folder, option.name, given))
            options[option.name] = option.placed(option.load(given), first.name, *frame)
        return Subject(
            scope=record.scope,
            images=self.images,
            regions=self.judged(regions),
            failed=[(p.name, str(p.reason)) for p in record.regions if p.status == FAILED],
            cutoffs=record.provenance.cutoffs_for(record.scope),
            class_maps=[self._class_map(folders.CLASS_MAP, i) for i in range(len(self.images))],
            constants=record.provenance.constants,
            options=options,
            unedited=self,
        )

    def _class_map(self, name: str, crop: int) -> ClassMap | None:
        return ClassMap.load(path) if (path := self._map_path(name, crop)).exists() else None

    def _map_path(self, name: str, crop: int) -> Path:
        return folders.map_path(self.folder, name, crop, self.record.is_case)
