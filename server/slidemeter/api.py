"""`slidemeter.score` and `slidemeter.measure`."""

import os
from collections.abc import Iterable
from pathlib import Path

from slidemeter.assays.registry import DEFAULT_ASSAY
from slidemeter.inference.manifest_file import model_folder
from slidemeter.inference.triton.target import triton_target
from slidemeter.pipeline.measurer import Measurer
from slidemeter.pipeline.scorer import Scorer
from slidemeter.pipeline.settings import Settings
from slidemeter.results.publishing import OutputFolder
from slidemeter.results.result import Result
from slidemeter.slides import find_slides, slide_name
from slidemeter.tables import classes_in, names_in

PathName = str | os.PathLike[str]


def score(
    path: PathName | Iterable[PathName],
    assay: str = DEFAULT_ASSAY,
    mpp: float | None = None,
    *,
    roi: PathName | None = None,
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
    colour_reference: PathName | None = None,
    threads: int | None = None,
    triton: str | None = None,
    triton_tls: bool = False,
    triton_ca_file: PathName | None = None,
    **options: PathName | None,
) -> Result:
    """Score the slide at `path`, or with a `case` name several crops of one tumour.

    An input that cannot be read raises `InputError`. One with nothing to score gives a result that
    is `not_evaluable`. The parameters are the options of `slidemeter score`:

    - `assay`: its name. Further keywords are its own `options`, such as `reader` for hemosiderin.
    - `mpp`: the scale in µm per pixel, in place of the file's.
    - `roi`: a GeoJSON or XML file of the regions to score. `roi_classes`: which of its classes.
    - `cutoffs`: a shipped set's name, or a file.
    - `model`: one or more model folders, in place of the shipped ones.
    - `out`: where the result folder is written. Without it, no file is kept.
    - `export`: any of geojson, labels and csv, as a list or separated by commas.
    - `quality`: whether artefacts are looked for and left out.
    - `stain`: he or iron, where the check of the stain is wrong. The result records it.
    - `colour`: icc, or macenko, reinhard or histogram with the image `colour_reference`.
    - `device`: auto, cpu or cuda. `precision`: auto, or fp32 to do without a model's int8 form.
    - `threads`, and `block_size` in pixels, change the speed and memory, and not the result.
    - `triton`: the HOST:PORT of a Triton server. `triton_tls` or `triton_ca_file` turns TLS on.
    """
    settings = Settings(
        assay=assay,
        mpp=mpp,
        roi=_optional_path(roi),
        roi_classes=tuple(classes_in(roi_classes)),
        cutoffs=None if cutoffs is None else os.fspath(cutoffs),
        options={name: str(value) for name, value in options.items() if value is not None},
        models=tuple(map(model_folder, [model] if isinstance(model, str | os.PathLike) else model)),
        exports=names_in(export),
        block_size=block_size,
        quality=quality,
        stain=stain,
        colour=names_in(colour),
        colour_reference=_optional_path(colour_reference),
        device=device,
        precision=precision,
        threads=threads,
        triton=triton_target(triton, triton_tls, _optional_path(triton_ca_file)),
    )
    paths = find_slides(_paths(path))
    with Scorer(settings) as scorer:
        return scorer.score(paths, case, _output_folder(out, paths, case))


def measure(
    path: PathName | Iterable[PathName],
    mpp: float | None = None,
    *,
    image: PathName | None = None,
    stratified: bool = False,
    classes: str | int | Iterable[str | int] = (),
    roi: PathName | None = None,
    roi_classes: str | Iterable[str] = (),
    case: str | None = None,
    cutoffs: PathName | None = None,
    out: PathName | None = None,
    export: str | Iterable[str] = (),
) -> Result:
    """Score the nuclei that you outlined, in the mask, label image or annotations at `path`.

    The scale is `mpp`, in µm per pixel, or that of the slide `image`, which also gives the report
    its pictures. `stratified` is for the sample of 12 nuclei. `classes` names the outlines'
    classes, or the mask's values, to measure. `roi`, `roi_classes`, `case`, `cutoffs`, `out` and
    `export` are as in `score`.
    """
    settings = Settings(
        mpp=mpp,
        roi=_optional_path(roi),
        roi_classes=tuple(classes_in(roi_classes)),
        cutoffs=None if cutoffs is None else os.fspath(cutoffs),
        exports=names_in(export),
    )
    paths = _paths(path)
    measurer = Measurer(settings, _optional_path(image), stratified, classes_in(classes))
    return measurer.score(paths, case, _output_folder(out, paths, case))


def _paths(given: PathName | Iterable[PathName]) -> list[Path]:
    return [Path(given)] if isinstance(given, str | os.PathLike) else list(map(Path, given))


def _optional_path(given: PathName | None) -> Path | None:
    return None if given is None else Path(given)


def _output_folder(
    out: PathName | None, paths: list[Path], case: str | None
) -> OutputFolder | None:
    return OutputFolder(Path(out), case or slide_name(paths[0])) if out and paths else None
