"""The one way in. gRPC, the page and DICOM only translate, and the rules for a new job are here.

A request is checked (`jobs.checking`), given its slide's identifiers (`jobs.identity`), and
queued (`Intake.admit`). Its files come as an upload (`jobs.uploads`) or a series (`jobs.series`).
"""

import hashlib
import json
import logging
import os
import shutil
import sys
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, replace

from slidemeter.assays.registry import DEFAULT_ASSAY
from slidemeter.errors import UsageError
from slidemeter.files import sync, sync_tree
from slidemeter.jobs.checking import check_companions, check_request, checked_accession
from slidemeter.jobs.identity import (
    check_header,
    check_one_series,
    checked_identifier,
    checked_text,
    identified,
)
from slidemeter.jobs.limits import Limits
from slidemeter.jobs.metrics import Metrics
from slidemeter.jobs.order import Order
from slidemeter.jobs.orders import as_ordered
from slidemeter.jobs.placing import Placing, Sequel
from slidemeter.jobs.refusal import RefusalError
from slidemeter.jobs.request import (
    INPUT_FOLDER,
    ROI_FILE,
    JobRequest,
    ScoringConfig,
)
from slidemeter.jobs.store import CANCELLED, UPLOADING, Conflict, DeclaredFile, Job, Store
from slidemeter.jobs.tokens import Token
from slidemeter.jobs.uploads import OTHER_CONTENT, Uploads
from slidemeter.slides import slide_name

_log = logging.getLogger("slidemeter")


class Intake:
    """Makes jobs. Every method blocks, and any thread may call it."""

    def __init__(
        self,
        store: Store,
        scoring: ScoringConfig,
        limits: Limits,
        metrics: Metrics,
        on_queued: Callable[[], object],
    ) -> None:
        self._store, self._scoring, self._limits = store, scoring, limits
        self._metrics, self._on_queued = metrics, on_queued
        self.uploads, self._placing = Uploads(store, limits), Placing(store)
        self._is_closed = False

    def close(self) -> None:
        """Refuse uploads from now on, as the server is stopping."""
        self._is_closed = True

    def check(self, request: JobRequest, regions: str) -> JobRequest:
        """Check a request, as a sender may ask before a long upload."""
        self._check_open()
        return check_request(request, self._scoring, regions)

    def check_header(self, request: JobRequest, head: bytes) -> None:
        """Refuse a request that the first bytes of its slide contradict."""
        check_header(request, head)

    def start_upload(
        self, token: Token, key: str, files: Sequence[DeclaredFile], lost_id: str = ""
    ) -> list[int]:
        """Open or resume an upload. Returns how much of each file has arrived."""
        self._check_open()
        return self.uploads.start(token.id, key, files, lost_id)

    def add_chunk(self, token: Token, key: str, index: int, offset: int, data: bytes) -> Job:
        self._check_open()
        job = self.uploads.append(token.id, key, index, offset, data)
        self._metrics.uploaded.inc(len(data))
        return job

    def submit_upload(
        self, token: Token, key: str, asked: JobRequest, regions: str, sha256: Sequence[str] | None
    ) -> Job:
        """Make a job of a whole upload, or give again the job that it has become.

        `sha256` has each file's, or is None from a sender that cannot hash. The files are on disk
        before the job is, and the job before the answer.
        """
        request = self.check(asked, regions)
        with (
            self._metrics.stages.labels("submit").time(),
            self.uploads.locked(token.id, key) as job,
        ):
            paths = [file.path for file in self._store.files(job)]
            request = replace(request, inputs=request.inputs or (paths[0],))
            sha256 = self.uploads.digests(job) if sha256 is None else [s.lower() for s in sha256]
            named = {*request.inputs, request.reader} if request.reader else {*request.inputs}
            if len(sha256) != len(paths) or not named.issubset(paths):
                message = "give one SHA-256 for each declared file, and only those files as inputs"
                raise UsageError(message)
            fingerprint = _fingerprint(sha256, request, regions)
            if job.state != UPLOADING:
                if job.fingerprint != fingerprint:
                    raise RefusalError("ALREADY_EXISTS", OTHER_CONTENT)
                return job

            self.uploads.verify(job, sha256)
            folder = self._store.folder(job)
            mains = [folder / INPUT_FOLDER / path for path in request.inputs]
            check_companions(mains)
            if not asked.inputs:
                check_one_series(mains[0])
            request = identified(request, folder / INPUT_FOLDER)
            if regions:
                (folder / ROI_FILE).write_text(regions, "utf-8")
            sync_tree(folder)
            sync(folder.parent)
            name, way = request.case_name or slide_name(mains[0]), f"with token {token.name!r}"
            job = self.admit(job, request, name, way, fingerprint)
            self.uploads.forget(job)
            return job

    def admit(
        self,
        upload: Job,
        request: JobRequest,
        name: str,
        way: str,
        fingerprint: str = "",
        failure: str | None = None,
        sequel: Sequel | None = None,
    ) -> Job:
        """Queue a checked and identified slide whose files are on disk. Every job passes here.

        `way` tells the log how it came. With a `failure`, the job ends at once for that reason.
        """
        if sequel is None:
            ordered = self._store.orders.directed(request, request.slide_id.strip() or name.strip())
            with suppress(UsageError):  # its order then stays unanswered
                request = request if ordered is request else self._suited(ordered, upload)
        max_queued = self._limits.max_queued_jobs
        job = self._placing.enqueue(upload, request, name, fingerprint, max_queued, failure, sequel)
        _log.info("job %s was submitted %s", job.id, way)
        self._on_queued()
        return job

    def correct_accession(
        self, job: Job, accession: str, by: str, slide_id: str | None = None
    ) -> Job:
        """Put a scan's results under the right accession number, and return this job's successor.

        A number that has been given never changes, since messages have gone out under it. For each
        job of the scan, a new one takes over the result and its revisions. The reviewer overrules a
        DICOM header here, and so its patient is dropped too.
        """
        if not (wrong := job.request.accession.strip()):
            return give_accession(self._store, job, accession)
        accession = checked_accession(accession)
        if accession == wrong and slide_id in (None, job.slide):
            raise UsageError(f"the job has the accession number {wrong} already")
        note = f"{by} corrected the identifiers, which were accession {wrong}, slide {job.slide}."
        others = (j for j in self._store.of_scan(job) if j.id != job.id and j.state != CANCELLED)
        jobs, moves = sorted([job, *others], key=lambda each: each.serial), []
        with ExitStack() as uploads:
            for each in jobs:
                request = self._suited(_corrected(each.request, accession, slide_id), each)
                sequel = Sequel(each, note, keeps_result=True)
                moves.append((uploads.enter_context(self._linked(sequel)), request, sequel))
            moved = self._placing.move(moves)
        for earlier, each in zip(jobs, moved, strict=True):
            _log.info("job %s was submitted after job %s", each.id, earlier.id)
        self._on_queued()
        return moved[jobs.index(job)]

    def note_other_name(self, job: Job, name: str, accession: str, slide_id: str) -> Job:
        """Hear that a job's files now go by other identifiers, which only a reviewer may adopt.

        Returns the job that has these files now, or this one if every such job is withdrawn.
        """
        accession = checked_identifier("accession", accession).strip()
        slide_id = checked_identifier("slide_id", slide_id).strip()
        conflict = Conflict(checked_text("name", name), accession, slide_id, time.time())
        jobs = self._store.of_scan(job)
        for each in jobs:
            own = each.request.accession.strip(), each.slide
            if accession and (accession, slide_id or each.slide) != own:
                self._store.add_conflict(each, conflict)
                _log.warning("job %s: conflict: its scan now has other identifiers", each.id)
        return jobs[-1] if jobs else job

    def score_again(
        self,
        job: Job,
        by: str,
        assay: str | None = None,
        mpp: float | None = None,
        cutoffs: str | None = None,
    ) -> Job:
        """Make a new job of a job's files. What is not given stays, if it suits the assay."""
        request = job.request
        if assay and assay != request.assay:
            sent_as = request.sent_as or request.assay
            request = replace(
                request, assay=assay, sent_as=sent_as, cutoffs="", reader="", stain=""
            )
        if mpp is not None:
            request = replace(request, mpp=mpp, mpp_is_fallback=False)
        if cutoffs is not None:
            request = replace(request, cutoffs=cutoffs)
        return self._follow(request, Sequel(job, f"{by} had the slide scored again."))

    def score_as_ordered(self, source_id: str, order: Order) -> Job:
        """Make the job that an order lacks, from the files of another job of its slide.

        That job gives way, unless it answers an order too or was sent for an assay of its own.
        """
        if (source := self._store.get(source_id)) is None:
            raise RefusalError("NOT_FOUND", "no such job")
        request, answer = as_ordered(source.request, order), self._store.orders.of(source.id)
        is_wanted = answer.order is not None if answer else source.request.assay != DEFAULT_ASSAY
        is_beside = is_wanted and source.request.assay != order.assay
        request = replace(request, sent_as="") if is_beside else request
        note = "The slide is scored as the LIS ordered."
        return self._follow(request, Sequel(source, note, is_beside=is_beside))

    def _suited(self, request: JobRequest, job: Job) -> JobRequest:
        """A request, checked against the regions that a job has."""
        file = self._store.folder(job) / ROI_FILE
        regions = file.read_text("utf-8") if request.has_regions else ""
        return check_request(request, self._scoring, regions)

    def _follow(self, request: JobRequest, sequel: Sequel) -> Job:
        """Admit a job whose files are links to those of an earlier one."""
        earlier = sequel.earlier
        request = self._suited(request, earlier)
        with self._linked(sequel) as job:
            return self.admit(job, request, earlier.name, f"after job {earlier.id}", sequel=sequel)

    @contextmanager
    def _linked(self, sequel: Sequel) -> Iterator[Job]:
        """An upload with links to an earlier job's files. It is deleted if the caller fails."""
        earlier, store = sequel.earlier, self._store
        source = store.folder(earlier)
        self._check_open()
        job = store.open_upload(earlier.token, uuid.uuid4().hex, store.files(earlier), sys.maxsize)
        folder = store.folder(job)
        try:
            for part in filter(None, [INPUT_FOLDER, earlier.result if sequel.keeps_result else ""]):
                shutil.copytree(source / part, folder / part, copy_function=os.link)
            if earlier.request.has_regions:
                os.link(source / ROI_FILE, folder / ROI_FILE)
            sync_tree(folder)
            sync(folder.parent)
            yield job
        except Exception:
            store.delete(job)
            raise

    def _check_open(self) -> None:
        if self._is_closed:
            raise RefusalError("UNAVAILABLE", "the server is stopping")


def give_accession(store: Store, job: Job, accession: str) -> Job:
    """Give a job that has none its accession number, under the same rules as at its intake."""
    accession = checked_accession(accession)
    identified(replace(job.request, accession=accession), store.folder(job) / INPUT_FOLDER)
    return Placing(store).set_accession(job, accession)


def _corrected(request: JobRequest, accession: str, slide_id: str | None) -> JobRequest:
    """A request under other identifiers, without the patient and case of the wrong ones."""
    return replace(
        request,
        accession=accession,
        slide_id=request.slide_id if slide_id is None else slide_id,
        case_id=request.case_id if accession == request.accession.strip() else "",
        patient_id="",
        overruled_patient_id=request.patient_id or request.overruled_patient_id,
    )


def _fingerprint(sha256: Sequence[str], request: JobRequest, regions: str) -> str:
    """The hash by which a repeated submission is known."""
    # Without empty options, so that one which a later version adds changes nothing.
    asked = {option: value for option, value in asdict(request).items() if value}
    return hashlib.sha256(json.dumps([sha256, asked, regions], sort_keys=True).encode()).hexdigest()
