"""`slidemeter.score` and `slidemeter.measure`."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from slidemeter.api import inputs as given
from slidemeter.api.inputs import Inputs, PathName, each_input, taking_inputs
from slidemeter.api.result import Result, with_images
from slidemeter.assays.registry import DEFAULT_ASSAY
from slidemeter.inference.manifest_file import model_folder
from slidemeter.inference.triton.target import triton_target
from slidemeter.pipeline.measurer import Measurer
from slidemeter.pipeline.scorer import Scorer
from slidemeter.pipeline.settings import Settings, assay_of_models
from slidemeter.results.publishing import OutputFolder
from slidemeter.slides import find_slides, slide_name
from slidemeter.tables import classes_in, names_in


def score(
    path: Any,
    assay: str = DEFAULT_ASSAY,
    mpp: float | None = None,
    *,
    roi: Any = None,
    roi_classes: str | Iterable[str] = (),
    case: str | None = None,
    cutoffs: PathName | None = None,
    model: PathName | Iterable[PathName] = (),
    out: PathName | None = None,
    export: str | Iterable[str] = (),
    block_size: int | None = None,
    device: str = "auto",
    precision: str = "auto",
    quality: bool = True,
    stain: str | None = None,
    colour: str | Iterable[str] = (),
    colour_reference: Any = None,
    threads: int | None = None,
    triton: str | None = None,
    triton_tls: bool = False,
    triton_ca_file: PathName | None = None,
    **options: Any,
) -> Result:
    """Score one slide, or with a `case` name several crops of one tumour.

    `path` is a file's path, an RGB array or a PIL image, or a list of them. A dict names arrays.
    An input that cannot be read raises `InputError`. One with nothing to score gives a result that
    is `not_evaluable`. The parameters are the options of `slidemeter score`:

    - `assay`: its name. Further keywords are its own `options`, such as `reader` for hemosiderin.
    - `mpp`: the scale in µm per pixel, in place of the file's. An array or PIL image needs it.
    - `roi`: the regions to score, as a GeoJSON or XML file, Shapely geometry, a GeoDataFrame or a
      box (left, top, right, bottom) in level-0 pixels. `roi_classes`: which of their classes.
    - `cutoffs`: a shipped set's name, or a file.
    - `model`: one or more model folders, in place of the shipped ones. One from `learn slides`
      brings its own assay.
    - `out`: where the result folder is written. Without it, no file is kept.
    - `export`: any of geojson, labels and csv, as a list or separated by commas.
    - `quality`: whether artefacts are looked for and left out.
    - `stain`: he or iron, where the check of the stain is wrong. The result records it.
    - `colour`: icc, or macenko, reinhard or histogram with the image `colour_reference`.
    - `device`: auto, cpu or cuda.
    - `precision`: auto; fp32, to do without int8 or TensorRT; or tf32 or fp16, with TensorRT.
    - `threads`, and `block_size` in pixels, change the speed and memory, and not the result.
    - `triton`: the HOST:PORT of a Triton server. `triton_tls` or `triton_ca_file` turns TLS on.
    """
    chosen = dict(locals())
    with taking_inputs() as inputs:
        paths = find_slides(images_of(path, inputs, "path"))
        settings = Settings(**choices_of(chosen, options, inputs, paths[0] if paths else None))
        if any(each in inputs.in_memory for each in paths):
            given.require_scale(settings.mpp)
        case = None if case is None else given.text_of(case, "case")
        with Scorer(settings) as scorer:
            scored = scorer.score(paths, case, _output_folder(out, paths, case))
        return with_images(scored, [inputs.in_memory.get(each, each) for each in scored.inputs])


def measure(
    path: Any,
    mpp: float | None = None,
    *,
    image: Any = None,
    stratified: bool = False,
    classes: str | int | Iterable[str | int] = (),
    roi: Any = None,
    roi_classes: str | Iterable[str] = (),
    case: str | None = None,
    cutoffs: PathName | None = None,
    out: PathName | None = None,
    export: str | Iterable[str] = (),
) -> Result:
    """Score the nuclei that you outlined, in a mask, a label image or annotations.

    `path` is a file's path, a mask as an array or PIL image, or outlines as Shapely polygons or a
    GeoDataFrame. The scale is `mpp`, in µm per pixel, or that of the slide `image`, which also
    gives the pictures, and may be an array. `stratified` is for the sample of 12 nuclei. `classes`
    names the outlines' classes, or the mask's values, to measure. `roi`, `roi_classes`, `case`,
    `cutoffs`, `out` and `export` are as in `score`.
    """
    chosen = dict(locals())
    with taking_inputs() as inputs:
        slide = None if image is None else inputs.image(image, "image", "image")
        drawn = each_input(path)
        paths = [inputs.drawing(each, name, slide) for name, each in _numbered(drawn, "crop")]
        settings = Settings(**_common_choices(chosen, inputs, slide))
        is_in_memory = not all(given.is_path(each) for _, each in drawn)
        if is_in_memory and (slide is None or slide in inputs.in_memory):
            given.require_scale(settings.mpp)
        case = None if case is None else given.text_of(case, "case")
        wanted = classes_in(given.names_of(classes, "classes"))
        measurer = Measurer(settings, slide, given.flag_of(stratified, "stratified"), wanted)
        measured = measurer.score(paths, case, _output_folder(out, paths, case))
        return with_images(measured, [inputs.in_memory.get(slide, slide)] if slide else [])


def images_of(path: Any, inputs: Inputs, parameter: str) -> list[Path]:
    named = _numbered(each_input(path), "array")
    return [inputs.image(each, parameter, name or "array") for name, each in named]


def choices_of(
    chosen: Mapping[str, Any], options: Mapping[str, Any], inputs: Inputs, slide: Path | None
) -> dict[str, Any]:
    """The keywords of `Settings` for all those of `score`. `options` are the assay's own."""

    def text(key: str) -> str | None:
        return None if chosen[key] is None else given.text_of(chosen[key], key)

    model, reference = chosen["model"], chosen["colour_reference"]
    is_list = isinstance(model, Iterable) and not given.is_path(model)
    models = list(model) if is_list else [] if model is None else [model]
    for each in models:
        given.path_of(each, "model")
    folders, assay = tuple(map(model_folder, models)), text("assay") or DEFAULT_ASSAY
    if reference is not None:
        reference = inputs.image(reference, "colour_reference", "reference")
    tls = given.flag_of(chosen["triton_tls"], "triton_tls")
    ca_file = given.optional_path(chosen["triton_ca_file"], "triton_ca_file")
    return _common_choices(chosen, inputs, slide) | {
        "assay": (assay_of_models(folders) or assay) if assay == DEFAULT_ASSAY else assay,
        "options": {
            key: inputs.option(key, v, slide) for key, v in options.items() if v is not None
        },
        "models": folders,
        "block_size": given.count_of(chosen["block_size"], "block_size"),
        "quality": given.flag_of(chosen["quality"], "quality"),
        "stain": text("stain"),
        "colour": names_in(given.names_of(chosen["colour"], "colour")),
        "colour_reference": reference,
        "device": text("device"),
        "precision": text("precision"),
        "threads": given.count_of(chosen["threads"], "threads"),
        "triton": triton_target(text("triton"), tls, ca_file),
    }


def _common_choices(
    chosen: Mapping[str, Any], inputs: Inputs, slide: Path | None
) -> dict[str, Any]:
    given.optional_path(cutoffs := chosen["cutoffs"], "cutoffs")
    return {
        "mpp": given.number_of(chosen["mpp"], "mpp"),
        "roi": inputs.regions(chosen["roi"], slide),
        "roi_classes": tuple(classes_in(given.names_of(chosen["roi_classes"], "roi_classes"))),
        "cutoffs": None if cutoffs is None else os.fspath(cutoffs),
        "exports": names_in(given.names_of(chosen["export"], "export")),
    }


def _numbered(named: list[tuple[str | None, Any]], word: str) -> list[tuple[str | None, Any]]:
    """Several inputs in memory need names that tell them apart."""
    if len(named) == 1:
        return named
    return [(name or f"{word}-{place}", each) for place, (name, each) in enumerate(named, start=1)]


def _output_folder(out: object, paths: list[Path], case: str | None) -> OutputFolder | None:
    folder = given.optional_path(out, "out")
    return OutputFolder(folder, case or slide_name(paths[0])) if folder and out and paths else None
