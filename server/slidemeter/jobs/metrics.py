"""Prometheus metrics. No label holds anything that a user wrote."""

import shutil
from functools import partial

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from slidemeter.jobs.messages import TryOutcome
from slidemeter.jobs.outbox import FAILED, HELD, SENT, WAITING
from slidemeter.jobs.store import QUEUED, RUNNING, UPLOADING, Store

_BUCKETS_S = (0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000, 3000)


class Metrics:
    def __init__(self, store: Store) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        counter = partial(Counter, namespace="slidemeter", registry=self.registry)
        gauge = partial(Gauge, namespace="slidemeter", registry=self.registry)
        self.calls = counter("calls", "gRPC calls that have ended", ["method", "code"])
        self.uploaded = counter("uploaded_bytes", "Bytes of slides received")
        self.tries = counter("tries", "Tries at a job, by how they ended", ["ending"])
        self.worker_starts = counter("worker_starts", "Worker processes started")
        self.workers = gauge("workers", "Warm worker processes")
        self.stages = Histogram(
            "slidemeter_stage_seconds",
            "Time in each stage of a job; decode, network and objects are summed over threads",
            ["stage"],
            buckets=_BUCKETS_S,
            registry=self.registry,
        )
        jobs = gauge("jobs", "Jobs that have not ended", ["state"])
        for state in (UPLOADING, QUEUED, RUNNING):
            jobs.labels(state).set_function(partial(store.count, state))
        free = gauge("free_disk_bytes", "Room left in the data folder")
        free.set_function(lambda: shutil.disk_usage(store.root).free)
        self.dicom_instances = counter("dicom_instances", "Instances received", ["outcome"])
        self.dicom_rejections = counter("dicom_rejections", "Associations that were not allowed")
        self.delivery_attempts = counter(
            "delivery_attempts", "Attempts, by the state they ended in", ["destination", "state"]
        )
        owed = gauge("deliveries", "Results that have not arrived", ["destination", "state"])
        wait = gauge("delivery_wait_seconds", "Age of the oldest that waits", ["destination"])
        for name, _ in store.outbox.routes:
            wait.labels(name).set_function(partial(store.outbox.longest_wait_s, name))
            for state in (WAITING, HELD, FAILED):
                owed.labels(name, state).set_function(partial(store.outbox.count_owed, name, state))
            for state in (SENT, WAITING, FAILED):
                self.delivery_attempts.labels(name, state)

    def note_try(self, outcome: TryOutcome, waited_s: float) -> None:
        self.tries.labels(outcome.kind).inc()
        if outcome.timing:
            for stage, seconds in {"queue_s": waited_s, **outcome.timing}.items():
                self.stages.labels(stage.removesuffix("_s")).observe(seconds)
