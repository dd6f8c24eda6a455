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
from slidemeter.tables import names_in

PathName = str | os.PathLike[str]


def score(
    path: PathName | Iterable[PathName],
    assay: str = DEFAULT_ASSAY,
    mpp: float | None = None,
    *,
    roi: PathName | None = None,
    case: str | None = None,
    cutoffs: PathName | None = None,
    model: PathName | Iterable[PathName] = (),
    out: PathName | None = None,
    export: str | Iterable[str] = (),
    block_size: int | None = None,
    device: str = "auto",
    precision: str = "auto",
    quality: bool = True,
    colour: str | Iterable[str] = (),
    colour_reference: PathName | None = None,
    threads: int | None = None,
    triton: str | None = None,
    triton_tls: bool = False,
    triton_ca_file: PathName | None = None,
    **options: PathName | None,
) -> Result:
    """Score one slide, or with `case` several crops of one tumour.

    The arguments are the options of `slidemeter score`. Further keywords are the assay's own
    options, such as `reader` for hemosiderin. Without `out`, no file is kept. An input that cannot
    be read raises `InputError`; one with nothing to score is `not_evaluable`.
    """
    settings = Settings(
        assay=assay,
        mpp=mpp,
        roi=_optional_path(roi),
        cutoffs=None if cutoffs is None else os.fspath(cutoffs),
        options={name: str(value) for name, value in options.items() if value is not None},
        models=tuple(map(model_folder, [model] if isinstance(model, str | os.PathLike) else model)),
        exports=names_in(export),
        block_size=block_size,
        quality=quality,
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
    roi: PathName | None = None,
    case: str | None = None,
    cutoffs: PathName | None = None,
    out: PathName | None = None,
    export: str | Iterable[str] = (),
) -> Result:
    """Score a mask, a label image or GeoJSON outlines, as `slidemeter measure` does."""
    settings = Settings(
        mpp=mpp,
        roi=_optional_path(roi),
        cutoffs=None if cutoffs is None else os.fspath(cutoffs),
        exports=names_in(export),
    )
    paths, measurer = _paths(path), Measurer(settings, _optional_path(image), stratified)
    return measurer.score(paths, case, _output_folder(out, paths, case))


def _paths(given: PathName | Iterable[PathName]) -> list[Path]:
    return [Path(given)] if isinstance(given, str | os.PathLike) else list(map(Path, given))


def _optional_path(given: PathName | None) -> Path | None:
    return None if given is None else Path(given)


def _output_folder(
    out: PathName | None, paths: list[Path], case: str | None
) -> OutputFolder | None:
    return OutputFolder(Path(out), case or slide_name(paths[0])) if out and paths else None
