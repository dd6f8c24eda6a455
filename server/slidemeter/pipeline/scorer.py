"""Scoring slides with an assay's models. `Scorer._analyse` takes one image through the stages."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

from msgspec import structs

from slidemeter.annotations.regions import Marking, placed
from slidemeter.assays.options import Option
from slidemeter.assays.registry import ASSAYS
from slidemeter.errors import UsageError
from slidemeter.exports.pictures import Pictures
from slidemeter.inference.devices.choice import open_device
from slidemeter.inference.manifest import Model
from slidemeter.pipeline import stages
from slidemeter.pipeline.builder import Analysed, ResultBuilder, building, provenance_of
from slidemeter.pipeline.detection import Detection, Progress
from slidemeter.pipeline.detectors.artefacts import ArtefactDetector
from slidemeter.pipeline.search import Engine
from slidemeter.pipeline.settings import Settings
from slidemeter.preparation.artefacts import judged_regions
from slidemeter.preparation.colour import ICC, read_reference
from slidemeter.preparation.stain import H_AND_E, STAIN_NAMES
from slidemeter.results.notes import (
    ARTEFACTS_UNCHECKED,
    NO_ICC_PROFILE,
    OWN_SCALE_KEPT,
    SCALE_OVERRULED,
    STAIN_STATED,
    Note,
)
from slidemeter.results.objects import ObjectWriter
from slidemeter.results.publishing import OutputFolder
from slidemeter.results.record import ImageRecord, Provenance
from slidemeter.results.result import Result
from slidemeter.slides import Scale, open_slide, resolve_scale
from slidemeter.slides.fingerprint import Fingerprint
from slidemeter.slides.profile import icc_profile


@dataclass(frozen=True)
class Opener:
    """Opens slides as scoring does. It starts no network, so it can check a batch beforehand."""

    settings: Settings
    models: Sequence[Model]
    marking: Marking | None
    options: Mapping[Option, Any]

    @classmethod
    def of(cls, settings: Settings) -> Self:
        models, marking = settings.load_models(), settings.load_regions()
        options = {option: option.load(v) for option, v in settings.chosen_options.items()}
        return cls(settings, models, marking, options)

    def with_settings(self, settings: Settings) -> Self:
        """For settings that differ only in the scale or the regions, or by having fewer options."""
        options = {option: self.options[option] for option in settings.chosen_options}
        return replace(self, settings=settings, marking=settings.load_regions(), options=options)

    def open(self, path: Path) -> stages.OpenImage:
        """Settle the scale, and place on the slide what the user drew on it."""
        slide = open_slide(path)
        scale = resolve_scale(slide.stated_scale, self.settings.mpp, self.settings.mpp_is_fallback)
        for model in self.models:
            scale.require(model.finest_mpp, model.coarsest_mpp, f"the model '{model.name}'")
        frame = slide.bounds_origin, slide.width, slide.height
        marking = placed(self.marking, *frame) if self.marking else None
        options = {o.name: o.placed(value, path.name, *frame) for o, value in self.options.items()}
        return stages.OpenImage(path, slide, scale, marking, options)


class Scorer:
    """Loaded models and their threads. Several threads may score with it at once."""

    def __init__(self, settings: Settings) -> None:
        self._opener, self._assay = Opener.of(settings), ASSAYS[settings.assay]
        self._models = self._opener.models
        self._stain = self._assay.stain or self._models[0].stain
        if settings.stain and (stated := STAIN_NAMES[settings.stain]) != self._stain:
            raise UsageError(f"--stain says {stated}, and {settings.assay} needs {self._stain}")
        self._cutoffs = settings.load_cutoffs("model")
        reference = settings.colour_reference
        if reference and self._stain != H_AND_E:
            raise UsageError("only H&E can be normalised, and the model is for another stain")
        self._reference = read_reference(reference, settings.colour) if reference else None
        threads = settings.thread_count
        self._pool = ThreadPoolExecutor(threads, "slidemeter")
        self._artefacts = ArtefactDetector(self._pool, threads) if settings.quality else None
        device, self.gpu_declined = open_device(
            settings.device, self._models, settings.triton, settings.precision
        )
        self._engine = Engine(device, self._pool, threads, settings.block_size)

    @property
    def settings(self) -> Settings:
        return self._opener.settings

    def with_settings(self, settings: Settings) -> Self:
        """A scorer on the same models and threads, for settings as in `Opener.with_settings`."""
        own = copy(self)
        own._opener = self._opener.with_settings(settings)
        return own

    def score(
        self,
        paths: Sequence[Path],
        case: str | None = None,
        out: OutputFolder | None = None,
        progress: Progress = lambda done, total: None,
    ) -> Result:
        """Score one slide, or the crops of the named case. Raises `InputError` if none can be read.

        Without `out`, no file is kept.
        """
        with building(self.settings, paths, case, out) as builder:
            for path in paths:
                with builder.next_image(path) as writer:
                    builder.images.append(self._analyse(path, writer, builder, progress))
            return builder.finish(self._provenance(), "all_tissue", self._engine.device.tally)

    def _analyse(
        self, path: Path, writer: ObjectWriter, builder: ResultBuilder, progress: Progress
    ) -> Analysed:
        assay, pool, clock = self._assay, self._pool, builder.clock
        with clock.stage("open"):
            image = stored = self._opener.open(path)

        with Fingerprint(image.slide.files) as fingerprint:
            with clock.stage("tissue"):
                area = stages.map_tissue(image, self._stain, pool)
                image = stages.in_white_light(image, area)

            detector = self._artefacts
            if detector and not area.fault and image.scale.mpp <= detector.model.coarsest_mpp:
                with clock.stage("quality"):
                    area = stages.leave_out_artefacts(image, area, self._stain, detector)

            with clock.stage("tissue"):
                is_stated = self.settings.stain is not None
                area = stages.check_stain(image, area, self._stain, assay.name, pool, is_stated)

            if ICC in self.settings.colour and area.tissue.light.lamp and icc_profile(image.slide):
                # A profile describes the stored colours, the lamp's included.
                tissue = area.tissue._replace(light=replace(area.tissue.light, lamp=None))
                image = stages.in_white_light(stored, area := replace(area, tissue=tissue))

            if self.settings.colour:
                with clock.stage("colour"):
                    area = stages.fit_colours(
                        image, area, self.settings.colour, self._reference, pool
                    )

            detection = Detection(assay, image, area, self._engine, clock)
            detection.run(self._models, writer, builder.crop, progress)
            record = stages.image_record(image, area, fingerprint.sha256())

        flaws, marking = area.artefacts.map if area.artefacts else None, image.marking
        builder.save_maps(area.tissue.map, detection.class_map, flaws)
        if marking and flaws and assay.judges_each_region:
            regions = judged_regions(marking.regions, area.tissue.map, flaws, record)
            marking = marking._replace(regions=regions)
        # A case's crops are opened again for the report, and not all held meanwhile.
        opener = partial(open_slide, path) if builder.is_case else lambda: stored.slide
        pictures = Pictures(record, opener, area.tissue, flaws)
        notes = self._notes(record, image.scale, area)
        found = detection.oversized, detection.class_map
        return Analysed(record, pictures, marking, notes, *found, image.options)

    def _notes(self, image: ImageRecord, scale: Scale, area: stages.SearchArea) -> list[Note]:
        code = SCALE_OVERRULED if scale.source == "--mpp" else OWN_SCALE_KEPT
        notes = [Note(code, scale.note)] if scale.note else []
        notes += area.tissue.light.notes(image.name)
        if self.settings.stain:
            text = f"The stain was stated to be {self._stain}"
            if area.overruled_stain:
                text += f", though '{image.name}' looks like {area.overruled_stain}"
            notes.append(Note(STAIN_STATED, f"{text}."))
        if image.artefact_mm2 is None and not image.fault:
            why = f"'{image.name}' is too coarse" if self._artefacts else "it is turned off"
            notes.append(Note(ARTEFACTS_UNCHECKED, f"Artefacts were not looked for, as {why}."))
        if image.colour and ICC in self.settings.colour and not image.colour.icc_sha256:
            text = f"'{image.name}' has no ICC profile, so none was applied."
            notes.append(Note(NO_ICC_PROFILE, text))
        return notes

    def runner_facts(self) -> dict[str, str]:
        """What runs the networks now: the runtime, the device and the precision."""
        return self._engine.device.provenance()

    def _provenance(self) -> Provenance:
        declined = {"gpu_declined": self.gpu_declined} if self.gpu_declined else {}
        common = provenance_of(self.settings, "model", self._cutoffs, self._models)
        stated = {"stain": self.settings.stain} if self.settings.stain else {}
        return structs.replace(
            common,
            settings={**common.settings, **stated},
            artefact_model_sha256=self._artefacts.model.sha256 if self._artefacts else None,
            inference=self.runner_facts() | declined,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self._engine.device.close()
        self._pool.shutdown(cancel_futures=True)
