"""What a job asks for, and what a server scores with."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from slidemeter.assays.cutoffs import read_cutoff_file
from slidemeter.assays.registry import ASSAYS, assay_named, options_of
from slidemeter.errors import UsageError
from slidemeter.inference.triton.target import TritonTarget
from slidemeter.pipeline.settings import Settings

PRIORITIES = ("urgent", "routine", "batch")
INPUT_FOLDER = "input"
ROI_FILE = "regions.geojson"
MAX_TEXT = 200


@dataclass(frozen=True)
class JobRequest:
    """What to score, and whose slide it is. `inputs` and `reader` are paths within the upload.

    `mpp_is_fallback` says that `mpp` is only for a file without a plausible scale of its own.
    `series` is a hash of a DICOM slide's series UID. `sent_as` is the assay that the slide came
    for, if that was changed. `overruled_patient_id` is a DICOM header's that a reviewer set aside.
    """

    assay: str
    inputs: tuple[str, ...]
    mpp: float | None = None
    cutoffs: str = ""
    exports: tuple[str, ...] = ()
    case_name: str = ""
    has_regions: bool = False
    priority: str = "routine"
    accession: str = ""
    slide_id: str = ""
    case_id: str = ""
    reader: str = ""
    patient_id: str = ""
    trial: bool = False
    roi_classes: tuple[str, ...] = ()
    mpp_is_fallback: bool = False
    series: str = ""
    sent_as: str = ""
    overruled_patient_id: str = ""
    stain: str = ""

    @property
    def option_files(self) -> dict[str, str]:
        """`reader`, by the name of the assay's option that takes a file about one slide."""
        if not self.reader:
            return {}
        names = (option.name for option in options_of(self.assay) if option.on_image)
        return {next(names, "reader"): self.reader}


@dataclass(frozen=True)
class ScoringConfig:
    """What a server scores with. `models` and `options` are by assay.

    A request picks cut-offs by name, and never names a file.
    """

    models: Mapping[str, tuple[Path, ...]] = field(default_factory=dict)
    cutoff_files: Mapping[str, Path] = field(default_factory=dict)
    triton: TritonTarget | None = None
    device: str = "auto"
    options: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    precision: str = "auto"
    gpu_declined: str | None = None

    @property
    def assays(self) -> list[str]:
        """Those that it can score. One with no model of its own must have been given one."""
        return [name for name, assay in ASSAYS.items() if assay.models or self.models.get(name)]

    @cached_property
    def cutoffs(self) -> dict[str, dict[str, Path]]:
        """Each assay's cut-off files by name: its own, and those given for one of its scores."""
        scores = {name: read_cutoff_file(file).score for name, file in self.cutoff_files.items()}
        by_assay = {}
        for assay in ASSAYS.values():
            keys = assay.cutoff_rules.scores if assay.cutoff_rules else ()
            given = {name: file for name, file in self.cutoff_files.items() if scores[name] in keys}
            by_assay[assay.name] = assay.cutoff_files | given
        return by_assay

    def settings(self, request: JobRequest, folder: Path = Path()) -> Settings:
        """The pipeline's settings for a request, whose files lie in the job's `folder`."""
        cutoffs = self.cutoffs[assay_named(request.assay).name]
        if request.cutoffs and request.cutoffs not in cutoffs:
            offered = ", ".join(cutoffs) or "none"
            raise UsageError(f"the server's cut-offs for {request.assay} are: {offered}")
        files = {name: str(folder / INPUT_FOLDER / p) for name, p in request.option_files.items()}
        return Settings(
            assay=request.assay,
            device=self.device,
            precision=self.precision,
            mpp=request.mpp,
            stain=request.stain or None,
            mpp_is_fallback=request.mpp_is_fallback,
            roi=folder / ROI_FILE if request.has_regions else None,
            roi_classes=tuple(request.roi_classes),
            cutoffs=str(cutoffs[request.cutoffs]) if request.cutoffs else None,
            options={**self.options.get(request.assay, {}), **files},
            models=self.models.get(request.assay, ()),
            exports=tuple(request.exports),
            triton=self.triton,
        )
