"""Reading and writing `model.toml`. docs/models.md defines its keys."""

import hashlib
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, cast

import msgspec
import tomli_w
from msgspec import Meta
from msgspec.structs import asdict

import slidemeter_kernels as kernels
from slidemeter.errors import ModelError
from slidemeter.inference.foreign import ENCODER_AXES, MAX_TILE_PX, ForeignNetwork, read_graph
from slidemeter.inference.manifest import (
    ENCODER,
    INT8_FILE,
    LEAST_TILE_PX,
    NETWORK_FILE,
    PREDICTOR,
    REPOSITORY,
    TILE_MPP_RANGE,
    CleanupStep,
    Model,
)
from slidemeter.typed_input import Count, NotNegative, Positive, Section, Text, convert, load_toml

FORMAT = 1
MANIFEST_FILE = "model.toml"
# What a foreign network sees beyond a tile, besides the rim that it cuts off.
FOREIGN_CONTEXT_PX = 32
BOUNDARY_GROWTH_UM = 2.0
FINEST_MAP_UM = 4.0
MAX_RADIUS_PX = 32
MAX_CELL_VALUES = 64
# A slide may be this much coarser than a network that states no limit of its own.
COARSER_BY = 1.2
UNTESTED = "Slidemeter's makers have not tested this model."
_STEPS_WITH_A_RADIUS = ("erode", "dilate", "open", "close")


class _CleanupTable(Section, frozen=True):
    """One `[[cleanup]]` table."""

    name: str = msgspec.field(name="step")
    size_um: NotNegative = msgspec.field(name="um", default=0.0)
    of_class: str = msgspec.field(name="class", default="foreground")

    def __post_init__(self) -> None:
        if self.name not in kernels.CLEANUP_STEPS:
            raise ValueError(f"`step` must be one of: {', '.join(kernels.CLEANUP_STEPS)}")
        if self.name != "separate" and not self.size_um:
            raise ValueError("`um` must be given, as a size above 0")


class _Manifest(Section, frozen=True, kw_only=True, tag_field="task"):
    """The keys of every task. All but the last three are also fields of `Model`."""

    stain: str
    limits: str
    mpp: Positive
    finest_mpp: Positive
    coarsest_mpp: float
    tile_px: int
    constants: dict[str, int | float] = msgspec.field(default_factory=dict)
    format: int
    int8_of_sha256: str = ""
    network: ForeignNetwork | None = None


class _Features(_Manifest, frozen=True, tag=ENCODER):
    embedding_size: Count


class _Slides(_Manifest, frozen=True, tag=PREDICTOR):
    classes: Annotated[tuple[Text, ...], Meta(min_length=2, max_length=2, description="two names")]
    tissue_share: Annotated[float, Meta(gt=0, le=1, description="a share above 0, up to 1")]


class _Mapping(_Manifest, frozen=True, kw_only=True):
    """The keys of a network that gives maps."""

    halo_px: int
    stride_px: Count
    classes: tuple[str, ...]
    thresholds: tuple[float, ...]
    fixed_size: bool = False
    cleanup: tuple[_CleanupTable, ...] = ()


class _Instances(_Mapping, frozen=True, tag="instances"):
    growth_um: float
    cell_classes: tuple[str, ...] = ()
    embedding_size: int = 0
    cell_px: Count = 1


class _Points(_Mapping, frozen=True, tag="points"):
    map_px: Count
    suppression_um: float


class _Regions(_Mapping, frozen=True, tag="regions"):
    map_px: Count


_TASKS: dict[str, type[_Manifest]] = {
    "instances": _Instances,
    "points": _Points,
    "regions": _Regions,
    ENCODER: _Features,
    PREDICTOR: _Slides,
}
_ANY_MANIFEST = cast(type[_Manifest], _Instances | _Points | _Regions | _Features | _Slides)
_CELL_KEYS = ("cell_classes", "embedding_size", "cell_px")
_FILE_ONLY_KEYS = ("format", "int8_of_sha256", "network")


class _ForeignManifest(msgspec.Struct):
    """The keys from which a manifest with a `[network]` table gets its defaults."""

    network: ForeignNetwork
    mpp: Positive
    task: str = "instances"
    threshold: float = 0.5
    map_px: Count | None = None
    growth_um: NotNegative | None = None
    halo_px: int | None = None
    cleanup: tuple[_CleanupTable, ...] = ()


def load_model(name_or_folder: str | Path) -> Model:
    """Read and check a model. A path is its folder, and a string names a shipped one."""
    folder = name_or_folder if isinstance(name_or_folder, Path) else REPOSITORY / name_or_folder
    path = folder / MANIFEST_FILE
    stored = load_toml(path, dict[str, Any], ModelError)
    if isinstance(version := stored.get("format"), int) and version > FORMAT:
        raise ModelError(f"{path} is in model format {version}; upgrade Slidemeter to use it")
    if "network" in stored:
        foreign = convert(stored, _ForeignManifest, path, ModelError)
        if foreign.task in ("points", PREDICTOR):
            raise ModelError(
                f"{path}: with `network`, `task` must be instances or regions, or {ENCODER}"
            )
        if (foreign.task == ENCODER) != (foreign.network.output in ENCODER_AXES):
            raise ModelError(
                f"{path}: `task` is {ENCODER} if, and only if, `network.output` is one of: "
                f"{', '.join(ENCODER_AXES)}"
            )
        if foreign.task == "instances":
            stored.pop("threshold", None)
        stored = _foreign_defaults(foreign) | stored
    manifest = convert(stored, _ANY_MANIFEST, path, ModelError)
    try:
        model = _model_of(folder.resolve(), stored["task"], manifest)
        _check(model)
    except OSError as error:
        message = f"the model's {error.filename} cannot be read: {error.strerror}"
        raise ModelError(message) from error
    except ValueError as error:
        raise ModelError(f"{path}: {error}") from error
    return model


def model_folder(given: str | os.PathLike[str]) -> Path:
    """The folder that `--model` means: `nuclei` is the shipped model, and `./nuclei` a folder."""
    is_shipped = isinstance(given, str) and given in {each.name for each in REPOSITORY.iterdir()}
    return REPOSITORY / given if is_shipped else Path(given)


def task_in(folder: Path) -> object:
    """What a model folder says that its task is, without loading the network."""
    return load_toml(folder / MANIFEST_FILE, dict[str, Any], ModelError).get("task")


def fields_of(model: Model) -> dict[str, Any]:
    """The arguments with which `manifest_text` describes this model's network in our own form."""
    keys = [key for key in _TASKS[model.task].__struct_fields__ if key not in _FILE_ONLY_KEYS]
    return {key: getattr(model, key) for key in ["task", *keys]}


def manifest_text(
    constants: dict[str, float] | None = None, cleanup: Sequence[CleanupStep] = (), **fields: Any
) -> str:
    """The text of a `model.toml` with these keys."""
    stored = {"format": FORMAT, **fields}
    if not (stored.get("cell_classes") or stored.get("embedding_size")):
        stored = {key: value for key, value in stored.items() if key not in _CELL_KEYS}
    if constants:
        stored["constants"] = constants
    if cleanup:
        stored["cleanup"] = [msgspec.to_builtins(_CleanupTable(*step)) for step in cleanup]
    return tomli_w.dumps(stored)


def _model_of(folder: Path, task: str, manifest: _Manifest) -> Model:
    foreign, int8 = manifest.network, folder / INT8_FILE
    graph = read_graph(folder / foreign.file) if foreign else (folder / NETWORK_FILE).read_bytes()
    sha256 = hashlib.sha256(graph).hexdigest()
    # The int8 form is used only beside the very network that it was made from.
    has_int8 = manifest.int8_of_sha256 == sha256 and int8.exists()
    int8_sha256 = hashlib.sha256(int8.read_bytes()).hexdigest() if has_int8 else None
    fields = {key: value for key, value in asdict(manifest).items() if key not in _FILE_ONLY_KEYS}
    if isinstance(manifest, _Mapping):
        fields["cleanup"] = tuple(CleanupStep(**asdict(step)) for step in manifest.cleanup)
    else:  # the whole tile is one cell of the map
        fields |= {"halo_px": 0, "thresholds": (), "fixed_size": True}
        fields |= {"stride_px": manifest.tile_px, "map_px": manifest.tile_px}
        fields.setdefault("classes", ())
    return Model(folder, sha256, task, foreign=foreign, int8_sha256=int8_sha256, **fields)


def _foreign_defaults(given: _ForeignManifest) -> dict[str, Any]:
    network, mpp = given.network, given.mpp
    common = {"stain": "H&E", "limits": UNTESTED, "finest_mpp": 0.05}
    common["coarsest_mpp"] = round(COARSER_BY * mpp, 3)
    if given.task == ENCODER:
        return common | {"tile_px": network.input_px}
    context_px = min(FOREIGN_CONTEXT_PX, (network.input_px - 2 * network.margin_px) // 8)
    halo_px = network.margin_px + context_px
    if given.task == "regions":
        is_classifier = network.output_px == 1
        usual_map_px = network.input_px if is_classifier else math.ceil(FINEST_MAP_UM / mpp)
        stride_px = given.map_px or usual_map_px
        halo_px = 0 if is_classifier else math.ceil(halo_px / stride_px) * stride_px
        of_task: dict[str, Any] = {"map_px": stride_px, "thresholds": []}
    else:
        has_boundary = network.boundary_channel >= 0
        usual_growth_um = BOUNDARY_GROWTH_UM if has_boundary else 0.0
        growth_um = usual_growth_um if given.growth_um is None else given.growth_um
        stride_px = 1
        halo_px += kernels.cleanup_reach([(s.name, s.size_um / mpp) for s in given.cleanup])
        halo_px += math.ceil(growth_um / mpp)
        of_task = {
            "task": "instances",
            "classes": ["foreground", "boundary" if has_boundary else "core"],
            "thresholds": [given.threshold, given.threshold],
            "growth_um": growth_um,
        }
    if given.halo_px is not None:
        halo_px = given.halo_px
    return {
        **common,
        **of_task,
        "tile_px": network.input_px - 2 * halo_px,
        "halo_px": halo_px,
        "stride_px": stride_px,
        "fixed_size": True,
    }


def _threshold_count(model: Model) -> int:
    if model.task == "regions":
        return 0
    # A peak's grade, or the highest of its several classes, needs no second threshold.
    is_read_at_peak = model.task == "points" and (
        len(model.classes) > 2 or "grade" in model.classes
    )
    return 1 if is_read_at_peak else 2


def _check(model: Model) -> None:
    """Apply the rules that span several keys."""

    def require(field: str, holds: bool, rule: str) -> None:
        if not holds:
            raise ValueError(f"`{field}` is {getattr(model, field)!r}, and must be {rule}")

    require("finest_mpp", model.finest_mpp <= model.coarsest_mpp, "within `coarsest_mpp`")
    require("classes", len({*model.classes}) == len(model.classes), "distinct")
    require("constants", all(0 <= c < math.inf for c in model.constants.values()), "from 0 up")
    if model.takes_whole_tiles:
        for field, least, most in ("mpp", *TILE_MPP_RANGE), ("tile_px", LEAST_TILE_PX, MAX_TILE_PX):
            require(field, least <= getattr(model, field) <= most, f"from {least} to {most}")
        fits = not model.foreign or model.foreign.input_px == model.tile_px
        require("tile_px", fits, "`network.input_px`")
        return
    scales = (0.25, 0.5, 0.75, 1.0) if model.task == "instances" else (0.25, 0.5, 1.0, 2.0, 4.0)
    require("mpp", model.mpp in scales, f"one of {scales}")
    count = _threshold_count(model)
    shares = all(0 < threshold < 1 for threshold in model.thresholds)
    require("thresholds", len(model.thresholds) == count and shares, f"{count} between 0 and 1")
    require("classes", 2 <= len(model.classes) < 255, "from 2 to 254 names")
    require("map_px", model.stride_px % model.map_px == 0, "a factor of `stride_px`")
    is_pair = model.task != "instances" or len(model.classes) == 2
    require("classes", is_pair, "two maps; the classes of objects are `cell_classes`")
    names = model.cell_classes
    are_named = len({*names} - {""}) == len(names) != 1 and len(names) <= MAX_CELL_VALUES
    require("cell_classes", are_named, f"absent, or from 2 to {MAX_CELL_VALUES} distinct names")
    is_short = 0 <= model.embedding_size <= MAX_CELL_VALUES
    require("embedding_size", is_short, f"from 0 to {MAX_CELL_VALUES}")
    require("cell_px", model.stride_px % model.cell_px == 0, "a factor of `stride_px`")
    for field in ("cell_classes", "embedding_size"):
        require(field, not (model.foreign and getattr(model, field)), "absent with `network`")
    cleanable = model.classes if model.task == "regions" else ("foreground",)
    for step, (_, size_px) in zip(model.cleanup, model.cleanup_in_px(), strict=True):
        require("cleanup", model.task != "points", "absent for points")
        require("cleanup", step.of_class in cleanable, f"given a `class` among {cleanable}")
        is_possible = step.name != "separate" or "boundary" in model.classes
        require("cleanup", is_possible, "without `separate`, as there is no class `boundary`")
        least_um, most_um = model.map_um, MAX_RADIUS_PX * model.map_um
        require("cleanup", size_px >= 1 or step.name == "separate", f"of {least_um:g} µm or more")
        is_quick = size_px <= MAX_RADIUS_PX or step.name not in _STEPS_WITH_A_RADIUS
        require("cleanup", is_quick, f"of radii up to {most_um:g} µm")
    require("growth_um", 0 <= model.growth_um <= 20, "from 0 to 20")
    require("suppression_um", 0 <= model.suppression_um <= 50, "from 0 to 50")
    require("map_px", model.task != "regions" or model.map_um >= FINEST_MAP_UM, "4 µm or more")
    least_halo_px = model.foreign.margin_px if model.foreign else 0
    if model.task != "regions":
        least_halo_px += model.growth_margin_px + 1
    for field, least in (("tile_px", LEAST_TILE_PX), ("halo_px", least_halo_px)):
        size = getattr(model, field)
        fits = least <= size <= MAX_TILE_PX and size % model.stride_px == 0
        require(field, fits, f"a multiple of `stride_px`, from {least} to {MAX_TILE_PX}")
    if model.foreign:
        fits = model.fixed_size and model.window_bounds_px[1] == model.foreign.input_px
        require("tile_px", fits, "`network.input_px` less twice `halo_px`")
