"""Everything but the slide and the runner that decides a result, as hashes."""

import hashlib
import uuid
from contextlib import suppress
from dataclasses import fields, replace
from functools import cache
from importlib.metadata import distributions
from pathlib import Path

import slidemeter_client
import slidemeter_kernels
from slidemeter.assays.registry import ASSAYS
from slidemeter.errors import InputError
from slidemeter.inference.manifest_file import load_model
from slidemeter.pipeline.detectors.artefacts import ARTEFACT_MODEL
from slidemeter.pipeline.settings import Settings
from slidemeter.slides import open_slide, vips
from slidemeter.slides.fingerprint import files_sha256

Recipe = dict[str, str]

# These change no score, or are compared in another way. Any other setting counts.
_APART = {"block_size", "threads", "device", "precision", "triton", "models", "exports", "options"}
_LIBRARIES = (
    *("imagecodecs", "openslide-bin", "pillow", "pyvips-binary", "simplejpeg", "tifffile"),
    *("numba", "numpy", "onnxruntime", "onnxruntime-gpu", "scipy", "shapely"),
    *("cupy-cuda13x", "numba-cuda", "openslide-python", "pyarrow", "pydicom", "pyvips"),
)
_SOURCE_SUFFIXES = (".py", ".html", ".toml")


def recipe_of(settings: Settings) -> Recipe:
    """The recipe of a run. It holds no path, so that machines can compare theirs."""
    models = [*settings.load_models(), *([load_model(ARTEFACT_MODEL)] if settings.quality else [])]
    own = _digest([replace(model, folder=Path(model.name)) for model in models])
    return _installed(ASSAYS[settings.assay].folder) | {"models": own} | choices_of(settings)


def choices_of(settings: Settings) -> Recipe:
    """The part of the recipe in which the inputs of one assay can differ."""
    chosen = {f.name: getattr(settings, f.name) for f in fields(settings) if f.name not in _APART}
    options = {option.name: value for option, value in settings.chosen_options.items()}
    chosen["cutoffs"] = settings.cutoff_file
    chosen |= {f"option {name}": v for name, v in (options | settings.option_files).items()}
    for name, value in chosen.items():
        if isinstance(value, Path):
            chosen[name] = value.name, _content(value, is_slide=name == "colour_reference")
    return {"settings or their files": _digest(chosen)}


def slide_sha256(path: Path) -> str:
    """A slide's hash, as a result records it. Raises `InputError`."""
    return files_sha256(open_slide(path).files)


def _content(path: Path, is_slide: bool) -> str:
    """A file's hash. What cannot be read again, such as a pipe, equals nothing."""
    with suppress(InputError):
        if is_slide:
            return slide_sha256(path)
        if path.is_file():
            return files_sha256([path])
    return uuid.uuid4().hex


@cache
def _installed(assay_folder: Path) -> Recipe:
    """The software, by its source, as a checkout changes while its version number does not."""
    code = hashlib.sha256()
    others = (Path(str(each.__file__)).parent for each in (slidemeter_kernels, slidemeter_client))
    for package in (Path(__file__).parents[1], *others, assay_folder):
        for path in sorted(package.rglob("*")):
            if (
                path.suffix in _SOURCE_SUFFIXES
                and "model_repository" not in path.parts[len(package.parts) :]
            ):
                code.update(path.read_bytes())
    versions = {name: each.version for name in _LIBRARIES for each in distributions(name=name)}
    return {"code": code.hexdigest(), "libraries": _digest([versions, vips.VERSION])}


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()
