"""What a job asks for, and what a server scores with."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from slidemeter.assays.cutoffs import SHIPPED_CUTOFFS
from slidemeter.errors import UsageError
from slidemeter.inference.triton.target import TritonTarget
from slidemeter.pipeline.settings import Settings

PRIORITIES = ("urgent", "routine", "batch")
INPUT_FOLDER = "input"
ROI_FILE = "regions.geojson"
DEFAULT_ASSAY = "morphometry"
MAX_TEXT = 200


@dataclass(frozen=True)
class JobRequest:
    """What to score, and whose slide it is. `inputs` and `reader` are paths within the upload."""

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


@dataclass(frozen=True)
class ScoringConfig:
    """The models, cut-offs and device that a server scores with. `models` is by assay.

    A request picks cut-offs by name, and never names a file.
    """

    models: Mapping[str, tuple[Path, ...]] = field(default_factory=dict)
    cutoff_files: Mapping[str, Path] = field(default_factory=dict)
    triton: TritonTarget | None = None
    device: str = "auto"

    @property
    def cutoffs(self) -> dict[str, Path]:
        return {**SHIPPED_CUTOFFS, **self.cutoff_files}

    def settings(self, request: JobRequest, folder: Path | None = None) -> Settings:
        """The pipeline's settings for a request. Its regions need the job's `folder`."""
        if request.cutoffs and request.cutoffs not in self.cutoffs:
            raise UsageError(f"the server's cut-offs are: {', '.join(self.cutoffs)}")
        return Settings(
            assay=request.assay,
            device=self.device,
            mpp=request.mpp,
            roi=folder / ROI_FILE if folder and request.has_regions else None,
            cutoffs=str(self.cutoffs[request.cutoffs]) if request.cutoffs else None,
            reader=(folder or Path()) / INPUT_FOLDER / request.reader if request.reader else None,
            models=self.models.get(request.assay, ()),
            exports=tuple(request.exports),
            triton=self.triton,
        )
