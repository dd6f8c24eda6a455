"""The agent beside a scanner. It polls, because network shares announce no changes."""

import hashlib
import logging
import os
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from slidemeter_client.client import ENDED, Client
from slidemeter_client.errors import ClientError, RefusedError, SlideError
from slidemeter_client.name_rules import NameRules
from slidemeter_client.records import WatchRecord, digest_of
from slidemeter_client.slides import LocalSlide, reading, slides_in, stamps
from slidemeter_client.v1.scoring_pb2 import Job

FIRST_RETRY_S = 60.0
LONGEST_RETRY_S = 3600.0
_log = logging.getLogger("slidemeter_client")


@dataclass
class _SlideState:
    """What is known of a slide in the folder. `due` is by our clock: a share's may be far off."""

    stamps: str
    due: float
    is_settled: bool = False
    fault: str | None = None
    retry_s: float = FIRST_RETRY_S


@dataclass
class Watcher:
    """Sends a folder's slides with `options`, and tells `on_end` of each job that has ended."""

    client: Client
    folder: Path
    record: WatchRecord
    rules: NameRules
    options: Mapping[str, Any]
    quiet_s: float
    on_end: Callable[[Job], None]

    def __post_init__(self) -> None:
        self._states: dict[Path, _SlideState] = {}
        self._unreadable: set[str] = set()
        self._unfetched: set[str] = set()

    @property
    def faults(self) -> int:
        return len(self._unreadable | self._unfetched) + sum(
            bool(s.fault) for s in self._states.values()
        )

    def poll(self) -> bool:
        """Send what has gone quiet, and report ended jobs. Returns whether more is awaited."""
        states, slides = {}, []
        for slide in self._slides():
            states[slide.path] = state = self._state_of(slide)
            if not state.is_settled and time.monotonic() >= state.due:
                slides.append(slide)
        self._states = states
        for slide in slides:
            self._attempt(slide, states[slide.path])
        is_following = self._follow()
        return is_following or any(not (s.is_settled or s.fault) for s in states.values())

    def _slides(self) -> Iterator[LocalSlide]:
        failures: list[OSError] = []
        for folder, subfolders, files in os.walk(self.folder, onerror=failures.append):
            # A result folder's label image is not a slide.
            is_skipped = "Slidedat.ini" in files or {"result.json", "report.html"} <= {*files}
            subfolders[:] = [] if is_skipped else sorted(n for n in subfolders if n[0] != ".")
            try:
                yield from () if is_skipped else slides_in(Path(folder))
            except OSError as error:
                failures.append(error)
        unreadable = {f"{error.filename}: {error.strerror}" for error in failures}
        for fault in unreadable - self._unreadable:
            _log.warning("%s; still trying", fault)
        self._unreadable = unreadable

    def _state_of(self, slide: LocalSlide) -> _SlideState:
        try:
            current = digest_of(stamps(slide.files().values()))
        except SlideError as error:
            current = str(error)
        earlier = self._states.get(slide.path)
        if earlier and earlier.stamps == current:
            return earlier
        content = self.record.content_of(current)
        is_sent = content is not None and self._is_dealt_with(content, slide)
        return _SlideState(current, time.monotonic() + self.quiet_s, is_sent)

    def _attempt(self, slide: LocalSlide, state: _SlideState) -> None:
        try:
            if self._send(slide, state.stamps):
                state.is_settled, state.fault = True, None
        except ClientError as error:
            if isinstance(error, RefusedError) and error.code == "UNAUTHENTICATED":
                raise
            if state.fault != str(error):
                _log.warning("%s: %s; it will be tried again", slide.path, error)
            code = error.code if isinstance(error, RefusedError) else None
            state.fault = str(error)
            state.due = time.monotonic() + (0 if code == "UNAVAILABLE" else state.retry_s)
            if code == "FAILED_PRECONDITION":  # it waits for a person, and each try reads it whole
                state.retry_s = min(2 * state.retry_s, LONGEST_RETRY_S)

    def _send(self, slide: LocalSlide, quiet_stamps: str) -> bool:
        """Send a slide unless it was sent before. False if it has changed again."""
        files = slide.files().values()
        content = self.record.content_of(quiet_stamps) or digest_of(sorted(map(_sha256, files)))
        if digest_of(stamps(files)) != quiet_stamps:
            return False
        self.record.note_content(quiet_stamps, content)
        if self._is_dealt_with(content, slide):
            _log.info("%s: its content was sent before", slide.path)
            return True
        options = self._options(slide)
        if self.rules.patterns and not self.rules.options(slide.name).keys() - {"assay"}:
            _log.warning("%s: no pattern finds an identifier in its name", slide.path)
        again = f"-{_scoring_digest(options)}" if self.record.sent(content) else ""
        try:
            job_id = self.client.submit(slide, key=f"watch-{content}{again}", **options).job_id
            _log.info("%s: sent as job %s", slide.path, job_id)
        except RefusedError as error:
            if error.code != "ALREADY_EXISTS":
                raise
            job_id = None
            _log.warning("%s: the server has it already, by another name or options", slide.path)
        self.record.note_sent(content, _scoring_digest(options), job_id)
        return True

    def _options(self, slide: LocalSlide) -> dict[str, Any]:
        return {**self.options, **self.rules.options(slide.name)}

    def _is_dealt_with(self, content: str, slide: LocalSlide) -> bool:
        """Whether it was sent. One that got no score goes again with another scale or assay."""
        sent = self.record.sent(content)
        is_changed = sent is not None and sent.options != _scoring_digest(self._options(slide))
        return sent is not None and not (sent.outcome == "unscored" and is_changed)

    def _follow(self) -> bool:
        is_awaiting, unfetched = False, set()
        for job_id in self.record.followed():
            try:
                if (job := self.client.job(job_id)).state in ENDED:
                    self.on_end(job)
                    self.record.note_ended(job_id, "scored" if job.scored else "unscored")
                is_awaiting |= job.state not in ENDED
            except ClientError as error:
                code = error.code if isinstance(error, RefusedError) else None
                if code == "UNAUTHENTICATED":
                    raise
                unfetched.add(job_id)
                if job_id not in self._unfetched:
                    _log.warning("job %s: %s", job_id, error)
                if code == "NOT_FOUND":
                    self.record.note_ended(job_id, "unknown")
                elif code == "UNAVAILABLE":
                    break
        self._unfetched = unfetched
        return is_awaiting


def _scoring_digest(options: Mapping[str, Any]) -> str:
    return digest_of(options.get("assay"), options.get("mpp"))[:16]


def _sha256(path: Path) -> str:
    with reading(path), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
