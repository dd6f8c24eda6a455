"""What a lab may tune. docs/server.md explains each."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Limits:
    max_upload_gb: float = 100
    max_upload_files: int = 20_000
    max_open_uploads: int = 1000
    max_queued_jobs: int = 10_000
    max_streams: int = 256
    min_free_disk_gb: float = 1
    upload_expiry_hours: float = 24
    retention_days: float | None = None
    workers: int | None = None
    express_mb: float = 64
    tries: int = 3
    stall_s: float = 600
    drain_s: float = 60
