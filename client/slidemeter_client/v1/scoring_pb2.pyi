import datetime

from google.protobuf import timestamp_pb2 as _timestamp_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Priority(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    PRIORITY_ROUTINE: _ClassVar[Priority]
    PRIORITY_URGENT: _ClassVar[Priority]
    PRIORITY_BATCH: _ClassVar[Priority]

class JobState(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    JOB_STATE_UNSPECIFIED: _ClassVar[JobState]
    JOB_STATE_QUEUED: _ClassVar[JobState]
    JOB_STATE_RUNNING: _ClassVar[JobState]
    JOB_STATE_DONE: _ClassVar[JobState]
    JOB_STATE_FAILED: _ClassVar[JobState]
    JOB_STATE_CANCELLED: _ClassVar[JobState]
PRIORITY_ROUTINE: Priority
PRIORITY_URGENT: Priority
PRIORITY_BATCH: Priority
JOB_STATE_UNSPECIFIED: JobState
JOB_STATE_QUEUED: JobState
JOB_STATE_RUNNING: JobState
JOB_STATE_DONE: JobState
JOB_STATE_FAILED: JobState
JOB_STATE_CANCELLED: JobState

class StartUploadRequest(_message.Message):
    __slots__ = ("idempotency_key", "files", "lost_job_id")
    IDEMPOTENCY_KEY_FIELD_NUMBER: _ClassVar[int]
    FILES_FIELD_NUMBER: _ClassVar[int]
    LOST_JOB_ID_FIELD_NUMBER: _ClassVar[int]
    idempotency_key: str
    files: _containers.RepeatedCompositeFieldContainer[File]
    lost_job_id: str
    def __init__(self, idempotency_key: _Optional[str] = ..., files: _Optional[_Iterable[_Union[File, _Mapping]]] = ..., lost_job_id: _Optional[str] = ...) -> None: ...

class File(_message.Message):
    __slots__ = ("path", "size_bytes")
    PATH_FIELD_NUMBER: _ClassVar[int]
    SIZE_BYTES_FIELD_NUMBER: _ClassVar[int]
    path: str
    size_bytes: int
    def __init__(self, path: _Optional[str] = ..., size_bytes: _Optional[int] = ...) -> None: ...

class Upload(_message.Message):
    __slots__ = ("received_bytes",)
    RECEIVED_BYTES_FIELD_NUMBER: _ClassVar[int]
    received_bytes: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, received_bytes: _Optional[_Iterable[int]] = ...) -> None: ...

class Chunk(_message.Message):
    __slots__ = ("idempotency_key", "file_index", "offset_bytes", "data")
    IDEMPOTENCY_KEY_FIELD_NUMBER: _ClassVar[int]
    FILE_INDEX_FIELD_NUMBER: _ClassVar[int]
    OFFSET_BYTES_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    idempotency_key: str
    file_index: int
    offset_bytes: int
    data: bytes
    def __init__(self, idempotency_key: _Optional[str] = ..., file_index: _Optional[int] = ..., offset_bytes: _Optional[int] = ..., data: _Optional[bytes] = ...) -> None: ...

class JobOptions(_message.Message):
    __slots__ = ("assay", "mpp", "cutoffs", "exports", "case_name", "priority", "accession", "slide_id", "case_id", "trial", "roi_classes", "mpp_is_fallback", "stain")
    ASSAY_FIELD_NUMBER: _ClassVar[int]
    MPP_FIELD_NUMBER: _ClassVar[int]
    CUTOFFS_FIELD_NUMBER: _ClassVar[int]
    EXPORTS_FIELD_NUMBER: _ClassVar[int]
    CASE_NAME_FIELD_NUMBER: _ClassVar[int]
    PRIORITY_FIELD_NUMBER: _ClassVar[int]
    ACCESSION_FIELD_NUMBER: _ClassVar[int]
    SLIDE_ID_FIELD_NUMBER: _ClassVar[int]
    CASE_ID_FIELD_NUMBER: _ClassVar[int]
    TRIAL_FIELD_NUMBER: _ClassVar[int]
    ROI_CLASSES_FIELD_NUMBER: _ClassVar[int]
    MPP_IS_FALLBACK_FIELD_NUMBER: _ClassVar[int]
    STAIN_FIELD_NUMBER: _ClassVar[int]
    assay: str
    mpp: float
    cutoffs: str
    exports: _containers.RepeatedScalarFieldContainer[str]
    case_name: str
    priority: Priority
    accession: str
    slide_id: str
    case_id: str
    trial: bool
    roi_classes: _containers.RepeatedScalarFieldContainer[str]
    mpp_is_fallback: bool
    stain: str
    def __init__(self, assay: _Optional[str] = ..., mpp: _Optional[float] = ..., cutoffs: _Optional[str] = ..., exports: _Optional[_Iterable[str]] = ..., case_name: _Optional[str] = ..., priority: _Optional[_Union[Priority, str]] = ..., accession: _Optional[str] = ..., slide_id: _Optional[str] = ..., case_id: _Optional[str] = ..., trial: _Optional[bool] = ..., roi_classes: _Optional[_Iterable[str]] = ..., mpp_is_fallback: _Optional[bool] = ..., stain: _Optional[str] = ...) -> None: ...

class SubmitJobRequest(_message.Message):
    __slots__ = ("idempotency_key", "sha256", "inputs", "options", "regions_geojson", "validate_only", "reader_points", "dicom_head")
    IDEMPOTENCY_KEY_FIELD_NUMBER: _ClassVar[int]
    SHA256_FIELD_NUMBER: _ClassVar[int]
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    REGIONS_GEOJSON_FIELD_NUMBER: _ClassVar[int]
    VALIDATE_ONLY_FIELD_NUMBER: _ClassVar[int]
    READER_POINTS_FIELD_NUMBER: _ClassVar[int]
    DICOM_HEAD_FIELD_NUMBER: _ClassVar[int]
    idempotency_key: str
    sha256: _containers.RepeatedScalarFieldContainer[str]
    inputs: _containers.RepeatedScalarFieldContainer[str]
    options: JobOptions
    regions_geojson: str
    validate_only: bool
    reader_points: str
    dicom_head: bytes
    def __init__(self, idempotency_key: _Optional[str] = ..., sha256: _Optional[_Iterable[str]] = ..., inputs: _Optional[_Iterable[str]] = ..., options: _Optional[_Union[JobOptions, _Mapping]] = ..., regions_geojson: _Optional[str] = ..., validate_only: _Optional[bool] = ..., reader_points: _Optional[str] = ..., dicom_head: _Optional[bytes] = ...) -> None: ...

class JobName(_message.Message):
    __slots__ = ("job_id", "revision", "without_files")
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    REVISION_FIELD_NUMBER: _ClassVar[int]
    WITHOUT_FILES_FIELD_NUMBER: _ClassVar[int]
    job_id: str
    revision: int
    without_files: bool
    def __init__(self, job_id: _Optional[str] = ..., revision: _Optional[int] = ..., without_files: _Optional[bool] = ...) -> None: ...

class CheckJobsRequest(_message.Message):
    __slots__ = ("job_ids",)
    JOB_IDS_FIELD_NUMBER: _ClassVar[int]
    job_ids: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, job_ids: _Optional[_Iterable[str]] = ...) -> None: ...

class CheckedJobs(_message.Message):
    __slots__ = ("jobs", "restores")
    JOBS_FIELD_NUMBER: _ClassVar[int]
    RESTORES_FIELD_NUMBER: _ClassVar[int]
    jobs: _containers.RepeatedCompositeFieldContainer[Job]
    restores: _containers.RepeatedCompositeFieldContainer[Restore]
    def __init__(self, jobs: _Optional[_Iterable[_Union[Job, _Mapping]]] = ..., restores: _Optional[_Iterable[_Union[Restore, _Mapping]]] = ...) -> None: ...

class Restore(_message.Message):
    __slots__ = ("backup_time", "restore_time")
    BACKUP_TIME_FIELD_NUMBER: _ClassVar[int]
    RESTORE_TIME_FIELD_NUMBER: _ClassVar[int]
    backup_time: _timestamp_pb2.Timestamp
    restore_time: _timestamp_pb2.Timestamp
    def __init__(self, backup_time: _Optional[_Union[datetime.datetime, _timestamp_pb2.Timestamp, _Mapping]] = ..., restore_time: _Optional[_Union[datetime.datetime, _timestamp_pb2.Timestamp, _Mapping]] = ...) -> None: ...

class RenamedScan(_message.Message):
    __slots__ = ("job_id", "idempotency_key", "name", "accession", "slide_id")
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    IDEMPOTENCY_KEY_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    ACCESSION_FIELD_NUMBER: _ClassVar[int]
    SLIDE_ID_FIELD_NUMBER: _ClassVar[int]
    job_id: str
    idempotency_key: str
    name: str
    accession: str
    slide_id: str
    def __init__(self, job_id: _Optional[str] = ..., idempotency_key: _Optional[str] = ..., name: _Optional[str] = ..., accession: _Optional[str] = ..., slide_id: _Optional[str] = ...) -> None: ...

class Job(_message.Message):
    __slots__ = ("job_id", "state", "name", "options", "scored", "reason", "tiles_done", "tiles_total", "submit_time", "end_time", "revision", "stage", "signed_by", "superseded_by", "rescan_of")
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    SCORED_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    TILES_DONE_FIELD_NUMBER: _ClassVar[int]
    TILES_TOTAL_FIELD_NUMBER: _ClassVar[int]
    SUBMIT_TIME_FIELD_NUMBER: _ClassVar[int]
    END_TIME_FIELD_NUMBER: _ClassVar[int]
    REVISION_FIELD_NUMBER: _ClassVar[int]
    STAGE_FIELD_NUMBER: _ClassVar[int]
    SIGNED_BY_FIELD_NUMBER: _ClassVar[int]
    SUPERSEDED_BY_FIELD_NUMBER: _ClassVar[int]
    RESCAN_OF_FIELD_NUMBER: _ClassVar[int]
    job_id: str
    state: JobState
    name: str
    options: JobOptions
    scored: bool
    reason: str
    tiles_done: int
    tiles_total: int
    submit_time: _timestamp_pb2.Timestamp
    end_time: _timestamp_pb2.Timestamp
    revision: int
    stage: str
    signed_by: str
    superseded_by: str
    rescan_of: str
    def __init__(self, job_id: _Optional[str] = ..., state: _Optional[_Union[JobState, str]] = ..., name: _Optional[str] = ..., options: _Optional[_Union[JobOptions, _Mapping]] = ..., scored: _Optional[bool] = ..., reason: _Optional[str] = ..., tiles_done: _Optional[int] = ..., tiles_total: _Optional[int] = ..., submit_time: _Optional[_Union[datetime.datetime, _timestamp_pb2.Timestamp, _Mapping]] = ..., end_time: _Optional[_Union[datetime.datetime, _timestamp_pb2.Timestamp, _Mapping]] = ..., revision: _Optional[int] = ..., stage: _Optional[str] = ..., signed_by: _Optional[str] = ..., superseded_by: _Optional[str] = ..., rescan_of: _Optional[str] = ...) -> None: ...

class Result(_message.Message):
    __slots__ = ("json", "scores", "files", "scope_text", "findings", "standing_text", "edition", "rows_json")
    class ScoresEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    JSON_FIELD_NUMBER: _ClassVar[int]
    SCORES_FIELD_NUMBER: _ClassVar[int]
    FILES_FIELD_NUMBER: _ClassVar[int]
    SCOPE_TEXT_FIELD_NUMBER: _ClassVar[int]
    FINDINGS_FIELD_NUMBER: _ClassVar[int]
    STANDING_TEXT_FIELD_NUMBER: _ClassVar[int]
    EDITION_FIELD_NUMBER: _ClassVar[int]
    ROWS_JSON_FIELD_NUMBER: _ClassVar[int]
    json: str
    scores: _containers.ScalarMap[str, float]
    files: _containers.RepeatedCompositeFieldContainer[File]
    scope_text: str
    findings: _containers.RepeatedCompositeFieldContainer[Finding]
    standing_text: str
    edition: str
    rows_json: str
    def __init__(self, json: _Optional[str] = ..., scores: _Optional[_Mapping[str, float]] = ..., files: _Optional[_Iterable[_Union[File, _Mapping]]] = ..., scope_text: _Optional[str] = ..., findings: _Optional[_Iterable[_Union[Finding, _Mapping]]] = ..., standing_text: _Optional[str] = ..., edition: _Optional[str] = ..., rows_json: _Optional[str] = ...) -> None: ...

class Finding(_message.Message):
    __slots__ = ("code", "label", "text", "number", "unit", "caveat", "role", "basis")
    CODE_FIELD_NUMBER: _ClassVar[int]
    LABEL_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    UNIT_FIELD_NUMBER: _ClassVar[int]
    CAVEAT_FIELD_NUMBER: _ClassVar[int]
    ROLE_FIELD_NUMBER: _ClassVar[int]
    BASIS_FIELD_NUMBER: _ClassVar[int]
    code: str
    label: str
    text: str
    number: float
    unit: str
    caveat: str
    role: str
    basis: str
    def __init__(self, code: _Optional[str] = ..., label: _Optional[str] = ..., text: _Optional[str] = ..., number: _Optional[float] = ..., unit: _Optional[str] = ..., caveat: _Optional[str] = ..., role: _Optional[str] = ..., basis: _Optional[str] = ...) -> None: ...

class DownloadFileRequest(_message.Message):
    __slots__ = ("job_id", "path", "offset_bytes", "edition")
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    PATH_FIELD_NUMBER: _ClassVar[int]
    OFFSET_BYTES_FIELD_NUMBER: _ClassVar[int]
    EDITION_FIELD_NUMBER: _ClassVar[int]
    job_id: str
    path: str
    offset_bytes: int
    edition: str
    def __init__(self, job_id: _Optional[str] = ..., path: _Optional[str] = ..., offset_bytes: _Optional[int] = ..., edition: _Optional[str] = ...) -> None: ...

class FilePiece(_message.Message):
    __slots__ = ("data",)
    DATA_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    def __init__(self, data: _Optional[bytes] = ...) -> None: ...

class ListJobsRequest(_message.Message):
    __slots__ = ("page_size", "page_token", "state", "accession")
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    ACCESSION_FIELD_NUMBER: _ClassVar[int]
    page_size: int
    page_token: str
    state: JobState
    accession: str
    def __init__(self, page_size: _Optional[int] = ..., page_token: _Optional[str] = ..., state: _Optional[_Union[JobState, str]] = ..., accession: _Optional[str] = ...) -> None: ...

class JobPage(_message.Message):
    __slots__ = ("jobs", "next_page_token")
    JOBS_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    jobs: _containers.RepeatedCompositeFieldContainer[Job]
    next_page_token: str
    def __init__(self, jobs: _Optional[_Iterable[_Union[Job, _Mapping]]] = ..., next_page_token: _Optional[str] = ...) -> None: ...

class DeleteJobResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ListAssaysRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Catalogue(_message.Message):
    __slots__ = ("assays", "exports")
    ASSAYS_FIELD_NUMBER: _ClassVar[int]
    EXPORTS_FIELD_NUMBER: _ClassVar[int]
    assays: _containers.RepeatedCompositeFieldContainer[Assay]
    exports: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, assays: _Optional[_Iterable[_Union[Assay, _Mapping]]] = ..., exports: _Optional[_Iterable[str]] = ...) -> None: ...

class Assay(_message.Message):
    __slots__ = ("name", "models", "cutoffs")
    NAME_FIELD_NUMBER: _ClassVar[int]
    MODELS_FIELD_NUMBER: _ClassVar[int]
    CUTOFFS_FIELD_NUMBER: _ClassVar[int]
    name: str
    models: _containers.RepeatedCompositeFieldContainer[Model]
    cutoffs: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, name: _Optional[str] = ..., models: _Optional[_Iterable[_Union[Model, _Mapping]]] = ..., cutoffs: _Optional[_Iterable[str]] = ...) -> None: ...

class Model(_message.Message):
    __slots__ = ("name", "sha256", "stain", "finest_mpp", "coarsest_mpp", "limits")
    NAME_FIELD_NUMBER: _ClassVar[int]
    SHA256_FIELD_NUMBER: _ClassVar[int]
    STAIN_FIELD_NUMBER: _ClassVar[int]
    FINEST_MPP_FIELD_NUMBER: _ClassVar[int]
    COARSEST_MPP_FIELD_NUMBER: _ClassVar[int]
    LIMITS_FIELD_NUMBER: _ClassVar[int]
    name: str
    sha256: str
    stain: str
    finest_mpp: float
    coarsest_mpp: float
    limits: str
    def __init__(self, name: _Optional[str] = ..., sha256: _Optional[str] = ..., stain: _Optional[str] = ..., finest_mpp: _Optional[float] = ..., coarsest_mpp: _Optional[float] = ..., limits: _Optional[str] = ...) -> None: ...
