"""The limits that a lab may set in the server's configuration. docs/server.md explains each."""

from slidemeter.typed_input import Count, NotNegative, Positive, Section


class Limits(Section, frozen=True):
    max_upload_gb: Positive = 100
    max_upload_files: Count = 20_000
    max_open_uploads: Count = 1000
    max_queued_jobs: Count = 10_000
    max_streams: Count = 256
    min_free_disk_gb: NotNegative = 1
    upload_expiry_hours: Positive = 24
    retention_days: Positive | None = None
    workers: Count | None = None
    express_mb: Positive = 64
    tries: Count = 3
    stall_s: Positive = 600
    drain_s: NotNegative = 60
