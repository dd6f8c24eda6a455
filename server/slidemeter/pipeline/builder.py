"""A result in the making: objects come in image by image, then it is scored and published."""

import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal

from msgspec import structs

import slidemeter_kernels as kernels
from slidemeter.annotations.regions import Marking, write_regions
from slidemeter.assays.assembly import assemble
from slidemeter.assays.registry import ASSAYS
from slidemeter.assays.subject import Subject, Tally
from slidemeter.clock import Clock
from slidemeter.errors import InputError, UsageError, in_own_words
from slidemeter.exports import EXPORTS
from slidemeter.exports.pictures import Pictures
from slidemeter.exports.report import write_report
from slidemeter.files import Staging, staging_in
from slidemeter.inference.manifest import Model
from slidemeter.pipeline.settings import Settings
from slidemeter.preparation.coarse_map import ClassMap, CoarseMap
from slidemeter.results import folders
from slidemeter.results.cutoffs import Cutoffs
from slidemeter.results.notes import REGIONS_FILE_NOTE, Note
from slidemeter.results.objects import ObjectWriter, StoredObjects
from slidemeter.results.publishing import OutputFolder, publish
from slidemeter.results.record import ImageRecord, ModelRecord, Provenance, Record, Scope
from slidemeter.results.result import Result
from slidemeter.slides import vendor, vips
from slidemeter.tables import printable


@dataclass(frozen=True)
class Analysed:
    """One image whose objects have been written."""

    record: ImageRecord
    pictures: Pictures
    marking: Marking | None
    notes: list[Note]
    oversized: int = 0
    class_map: ClassMap | None = None
    options: Mapping[str, Any] = field(default_factory=dict)


@contextmanager
def building(
    settings: Settings, paths: Sequence[Path], case: str | None, out: OutputFolder | None
) -> Iterator["ResultBuilder"]:
    """Build a result out of sight. Unless it is finished and has an `out`, nothing is left."""
    settings.check_inputs(len(paths), case)
    if settings.exports and not out:
        raise UsageError("--export needs --out")
    with ExitStack() as stack:
        if out:
            staging = stack.enter_context(staging_in(out.parent))
        else:
            temporary = stack.enter_context(tempfile.TemporaryDirectory(prefix="slidemeter-"))
            staging = Staging(Path(temporary))
        yield ResultBuilder(settings, paths, case, out, staging, stack.enter_context(ExitStack()))


class ResultBuilder:
    """Add each input within `next_image`, and then call `finish`."""

    def __init__(
        self,
        settings: Settings,
        paths: Sequence[Path],
        case: str | None,
        out: OutputFolder | None,
        staging: Staging,
        writing: ExitStack,
    ) -> None:
        self.clock, self.is_case = Clock(), case is not None
        self.images: list[Analysed] = []
        self._added: list[Path] = []
        self._failed: list[tuple[str, str]] = []
        self._settings, self._assay = settings, ASSAYS[settings.assay]
        self._paths, self._case, self._out = paths, case, out
        self._staging, self._folder, self._writing = staging, staging.folder, writing
        objects = ObjectWriter(self._folder / folders.OBJECTS_FILE, self._assay.schema)
        self._writer = writing.enter_context(objects)

    @property
    def crop(self) -> int:
        """The index of the image that is being added."""
        return len(self.images)

    @contextmanager
    def next_image(self, path: Path) -> Iterator[ObjectWriter]:
        """Where an input's objects go. In a case, an `InputError` loses only that crop."""
        if not self.is_case:
            yield self._writer
            self._added.append(path)
            return
        # A file of its own first, so that a crop which fails leaves no object.
        scratch = self._folder / "crop.parquet"
        try:
            with ObjectWriter(scratch, self._assay.schema) as writer:
                yield writer
        except InputError as error:
            self._failed.append((printable(path.name), printable(in_own_words(error))))
        else:
            with StoredObjects(scratch) as objects:
                self._writer.add_stored(objects)
            self._added.append(path)
        scratch.unlink()

    def save_maps(
        self, tissue: CoarseMap, classes: ClassMap | None, flaws: ClassMap | None
    ) -> None:
        (self._folder / folders.MAPS_FOLDER).mkdir(exist_ok=True)
        names = folders.TISSUE_MAP, folders.CLASS_MAP, folders.ARTEFACT_MAP
        for name, map in zip(names, (tissue, classes, flaws), strict=True):
            if map:
                map.save(folders.map_path(self._folder, name, self.crop, self.is_case))

    def finish(
        self,
        provenance: Provenance,
        scope: Scope,
        tally: Tally = kernels.tally,
        keep: Sequence[Path] = (),
    ) -> Result:
        """Score the objects, write the files and publish them.

        `scope` holds where there are no regions and no case. The result replaces none of `keep`.
        """
        if not self.images:
            name, cause = self._failed[0]
            raise InputError(f"no crop of the case can be scored; {name}: {cause}")
        self._writing.close()
        subject = self._subject(provenance, scope, tally)
        with StoredObjects(self._folder / folders.OBJECTS_FILE) as objects:
            with self.clock.stage("scores"):
                record = self._record(objects, subject, provenance)
            if self._out:
                with self.clock.stage("exports"):
                    self._write_files(record, objects, subject)
        files = folders.files_in(self._folder) if self._out else []
        record = structs.replace(record, timing=self.clock.reading(), files=files)
        folders.write_record(record, self._folder)
        result = Result(self._folder)
        result.folder, result.inputs = None, self._added
        result.subject = replace(subject, tally=kernels.tally)  # the device may be closed by then
        if self._out:
            keep = [*self._settings.given_files, *keep]
            publish(result, self._staging, self._out, self._paths, keep)
        return result

    def _subject(self, provenance: Provenance, scope: Scope, tally: Tally) -> Subject:
        marking = self.images[0].marking
        scope = "case" if self.is_case else "regions" if marking else scope
        return Subject(
            scope=scope,
            images=[image.record for image in self.images],
            regions=marking.regions if marking else (),
            failed=self._failed,
            cutoffs=provenance.cutoffs_for(scope),
            class_maps=[image.class_map for image in self.images],
            constants=provenance.constants,
            options=self.images[0].options,
            tally=tally,
        )

    def _record(self, objects: StoredObjects, subject: Subject, provenance: Provenance) -> Record:
        notes = [note for image in self.images for note in image.notes]
        if marking := self.images[0].marking:
            notes += [Note(REGIONS_FILE_NOTE, text) for text in marking.notes]
        return assemble(
            self._assay,
            objects,
            subject,
            name=printable(self._case or subject.images[0].name),
            provenance=provenance,
            input_notes=notes,
            oversized_count=sum(image.oversized for image in self.images),
        )

    def _write_files(self, record: Record, objects: StoredObjects, subject: Subject) -> None:
        assay, settings, folder = self._assay, self._settings, self._folder
        if subject.regions:
            origin = subject.images[0].qupath_origin_px
            write_regions(subject.regions, origin, folder / folders.REGIONS_FILE)
        for option, file in settings.chosen_options.items():
            if option.read and not option.on_image and record.provenance.models:
                (folder / folders.OPTIONS_FOLDER).mkdir(exist_ok=True)
                shutil.copyfile(file, folders.option_path(folder, option.name, file))
        pictures = [image.pictures for image in self.images]
        write_report(record, objects, subject, pictures, folder, settings.thread_count)
        if assay.write_files:
            assay.write_files(subject, folder)
        for export in dict.fromkeys(settings.exports) if assay.objects else ():
            EXPORTS[export](record, objects, folder)


def provenance_of(
    settings: Settings,
    method: Literal["model", "outlines"],
    cutoffs: Cutoffs | None,
    models: Sequence[Model] = (),
) -> Provenance:
    """A result's provenance, but for what only the runner knows. It names files without paths."""

    def name_of(file: Path | str | None) -> str | None:
        return printable(os.path.basename(file)) if file else None

    given: dict[str, str | float | None] = {
        "mpp": settings.mpp and float(settings.mpp),
        "roi": name_of(settings.roi),
        "cutoffs": name_of(settings.cutoffs),
    }
    if settings.roi_classes:
        given["roi_classes"] = printable(", ".join(settings.roi_classes))
    for option, value in settings.chosen_options.items() if models else ():
        given[option.name] = name_of(value) if option.read else value
    return Provenance(
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        versions=_versions(),
        method=method,
        models=list(map(_model_record, models)),
        cutoffs=cutoffs,
        settings=given,
        variants=settings.variants if any(model.cell_values for model in models) else (),
    )


def _model_record(model: Model) -> ModelRecord:
    return ModelRecord(
        name=model.name,
        sha256=model.sha256,
        int8_sha256=model.int8_sha256,
        limits=model.limits,
        constants=dict(model.constants),
        thresholds=model.thresholds,
        cleanup=tuple((step.name, step.size_um, step.of_class) for step in model.cleanup),
    )


@cache
def _versions() -> dict[str, str]:
    packages = {name: version(name) for name in ("slidemeter", "numpy", "numba", "tifffile")}
    return packages | {"libvips": vips.VERSION, "openslide": vendor.VERSION}
