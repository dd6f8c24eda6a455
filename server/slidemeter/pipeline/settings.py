"""What a caller may choose, and which choices go together."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from slidemeter.annotations.regions import Marking, read_regions
from slidemeter.assays.assay import Assay
from slidemeter.assays.cutoffs import Outliner, cutoffs_path, load_cutoffs
from slidemeter.assays.options import Option, check_choice, flag_of
from slidemeter.assays.registry import ASSAYS, DEFAULT_ASSAY, assay_named, options_of, usable_assays
from slidemeter.errors import ModelError, UsageError
from slidemeter.exports import EXPORTS, exports_of
from slidemeter.inference.devices.choice import BY_TENSORRT, DEVICES, PRECISIONS
from slidemeter.inference.devices.cores import usable_cores
from slidemeter.inference.manifest import Model
from slidemeter.inference.manifest_file import load_model, task_in
from slidemeter.inference.triton.target import TritonTarget
from slidemeter.preparation.colour import COLOUR_METHODS, ICC
from slidemeter.preparation.stain import STAIN_NAMES
from slidemeter.results.cutoffs import Cutoffs
from slidemeter.results.folders import REGIONS_FILE
from slidemeter.slides.scale import check_mpp

# Each thread holds a block and a network's activations, and one thread writes for all.
MOST_DEFAULT_THREADS = 16
MAX_CROPS = 1000


@dataclass(frozen=True)
class Settings:
    """The options of `slidemeter score`, under the same names. `options` are the assay's own.

    Making one raises `UsageError` if the choices do not go together.
    """

    assay: str = DEFAULT_ASSAY
    mpp: float | None = None
    # In a batch, `mpp` is only for the files that state no plausible scale.
    mpp_is_fallback: bool = False
    roi: Path | None = None
    roi_classes: tuple[str, ...] = ()
    cutoffs: str | None = None
    options: Mapping[str, str] = field(default_factory=dict, hash=False)
    models: tuple[Path, ...] = ()
    exports: tuple[str, ...] = ()
    block_size: int | None = None
    device: str = "auto"
    precision: str = "auto"
    quality: bool = True
    stain: str | None = None
    colour: tuple[str, ...] = ()
    colour_reference: Path | None = None
    threads: int | None = None
    triton: TritonTarget | None = None

    def __post_init__(self) -> None:
        check_mpp(self.mpp)
        assay = assay_named(self.assay)
        check_choice("--device", self.device, DEVICES)
        check_choice("--precision", self.precision, PRECISIONS)
        if self.device == "cpu" and self.precision in BY_TENSORRT:
            raise UsageError(f"--precision {self.precision} is for a GPU, and not the CPU")
        if self.triton and self.precision != "auto":
            raise UsageError("with --triton, its configuration sets the precision")
        for flag, value in (("--block-size", self.block_size), ("--threads", self.threads)):
            if value is not None and value < 1:
                raise UsageError(f"{flag} must be 1 or more, not {value}")
        for export in self.exports:
            check_choice("--export", export, tuple(EXPORTS))
            check_choice(f"for {assay.name}, --export", export, exports_of(assay))
        if self.stain is not None:
            check_choice("--stain", self.stain, tuple(STAIN_NAMES))
        if self.cutoffs and not assay.cutoff_rules:
            raise UsageError(f"the assay {assay.name} takes no --cutoffs")
        if self.roi_classes and not self.roi:
            raise UsageError("--roi-classes chooses among the regions of --roi, which is not given")
        if assay.users_task and len(self.models) != 1:
            raise UsageError(f"{assay.name} has no model of its own, and needs one of yours")
        self._check_options(assay)
        self._check_colour(assay)

    def _check_options(self, assay: Assay) -> None:
        own = {option.name: option for option in assay.options}
        for name, value in self.options.items():
            if name not in own:
                users = [a for a in ASSAYS if any(each.name == name for each in options_of(a))]
                whose = f"for --assay {' or '.join(users)}" if users else "no assay's option"
                raise UsageError(f"{flag_of(name)} is {whose}")
            if own[name].choices:
                check_choice(flag_of(name), value, own[name].choices)

    def _check_colour(self, assay: Assay) -> None:
        for method in self.colour:
            check_choice("--colour", method, COLOUR_METHODS)
        normalisations = {*self.colour} - {ICC}
        if len(normalisations) != bool(self.colour_reference):
            raise UsageError("--colour takes one normalisation, together with --colour-reference")
        if self.colour and assay.refuses_colour:
            raise UsageError(f"--colour cannot be used: {assay.refuses_colour}")

    def check_inputs(self, count: int, case: str | None) -> None:
        """Raises `UsageError` unless that many inputs can make one result."""
        if case is None and count != 1:
            raise UsageError(f"{count} inputs make one result only as a case: name it")
        if case is not None and not (case.strip() and 0 < count <= MAX_CROPS):
            raise UsageError(f"a case needs a name, and from 1 to {MAX_CROPS:,} crops")
        if case is not None and (flags := self.flags_of_one_slide):
            raise UsageError(f"{flags[0]} belongs to one slide, and cannot go with --case")

    @property
    def flags_of_one_slide(self) -> list[str]:
        """The given options that describe a single slide."""
        flags = [option.flag for option in self.chosen_options if option.on_image]
        return ["--roi", *flags] if self.roi else flags

    @property
    def chosen_options(self) -> dict[Option, str]:
        """Each of the assay's options that is given or has a default, with its value."""
        values = {o: self.options.get(o.name, o.default) for o in options_of(self.assay)}
        return {option: value for option, value in values.items() if value is not None}

    @property
    def option_files(self) -> dict[str, Path]:
        return {option.name: Path(v) for option, v in self.chosen_options.items() if option.read}

    @property
    def variants(self) -> tuple[str, ...]:
        """The options that change which classed objects count. A file goes by its content."""
        return tuple(
            f"{o.name}={hashlib.sha256(Path(v).read_bytes()).hexdigest() if o.read else v}"
            for o, v in self.chosen_options.items()
            if o.makes_variant and v != o.default
        )

    @property
    def cutoff_file(self) -> Path | None:
        return cutoffs_path(self.cutoffs, ASSAYS[self.assay]) if self.cutoffs else None

    @property
    def given_files(self) -> list[Path]:
        """What a result must not replace. Its own copy of the regions is written again."""
        roi = self.roi if self.roi and self.roi.name != REGIONS_FILE else None
        files = roi, self.cutoff_file, self.colour_reference, *self.option_files.values()
        return [*filter(None, files), *self.models]

    @property
    def thread_count(self) -> int:
        per_core = 2 if self.triton else 1  # with Triton, a thread mostly waits for its call
        return self.threads or per_core * min(usable_cores(), MOST_DEFAULT_THREADS)

    def load_regions(self) -> Marking | None:
        return read_regions(self.roi, self.roi_classes) if self.roi else None

    def load_cutoffs(self, outliner: Outliner) -> Cutoffs | None:
        return load_cutoffs(self.cutoffs, ASSAYS[self.assay], outliner) if self.cutoffs else None

    def load_models(self) -> list[Model]:
        """The assay's own models, each replaced by a given one that can do its job."""
        given, chosen = [load_model(folder) for folder in self.models], []
        own_models = list(map(load_model, ASSAYS[self.assay].models))
        for own in own_models:
            model = next((each for each in given if can_serve(each, own, self.assay)), own)
            given = [each for each in given if each is not model]
            chosen.append(model)
        if (task := ASSAYS[self.assay].users_task) and given[0].task == task:
            chosen.append(given.pop())
        if given:
            needs = "; ".join(_needs(_as_required(own, self.assay)) for own in own_models)
            needs = needs or f"task {task}"
            raise ModelError(
                f"{self.assay} has no use for '{given[0].name}'. It takes one of each: "
                f"{needs}. For another assay's model, give its --assay"
            )
        for option, file in self.chosen_options.items():
            if option.classes_objects:
                option.load(file).require_model([(m.sha256, m.embedding_size) for m in chosen])
        return chosen if self.precision == "auto" else [model.in_fp32() for model in chosen]


def assay_of_models(folders: Sequence[Path]) -> str | None:
    """The assay that has no model of its own, if one of these is for it."""
    tasks = [*map(task_in, folders)]
    offered = usable_assays() if tasks else ()
    return next((a.name for a in offered if a.users_task and a.users_task in tasks), None)


def can_serve(model: Model, own: Model, assay: str) -> bool:
    """Whether a user's model can take the place of one of the assay's own."""
    return (
        model.can_replace(_as_required(own, assay))
        if ASSAYS[assay].stain
        else model.task == own.task
    )


def _as_required(own: Model, assay: str) -> Model:
    optional = ASSAYS[assay].optional_constants
    return replace(own, constants={k: v for k, v in own.constants.items() if k not in optional})


def _needs(model: Model) -> str:
    return f"task {model.task}, classes {model.needed_classes}, constants {[*model.constants]}"
