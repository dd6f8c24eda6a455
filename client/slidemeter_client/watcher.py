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
from slidemeter_client.ledger import Ledger, digest_of
from slidemeter_client.naming import Naming
from slidemeter_client.slides import LocalSlide, reading, slides_in, stamps
from slidemeter_client.v1.scoring_pb2 import Job

RETRY_AFTER_S = 60.0
_log = logging.getLogger("slidemeter_client")


@dataclass
class _Sighting:
    """Times are by our own clock: a share's may be far off."""

    stamps: str
    due: float
    is_settled: bool = False
    fault: str | None = None


@dataclass
class Watcher:
    """`options` go to `Client.submit`. `on_end` is told of each job once it has ended."""

    client: Client
    folder: Path
    ledger: Ledger
    naming: Naming
    options: Mapping[str, Any]
    quiet_s: float
    on_end: Callable[[Job], None]

    def __post_init__(self) -> None:
        self._sightings: dict[Path, _Sighting] = {}
        self._unreadable: set[str] = set()
        self._unfetched: set[str] = set()

    @property
    def faults(self) -> int:
        return len(self._unreadable | self._unfetched) + sum(
            bool(s.fault) for s in self._sightings.values()
        )

    def look(self) -> bool:
        """Send what has gone quiet, and report ended jobs. Returns whether more is awaited."""
        sightings, slides = {}, []
        for slide in self._slides():
            sightings[slide.path] = sighting = self._sighted(slide)
            if not sighting.is_settled and time.monotonic() >= sighting.due:
                slides.append(slide)
        self._sightings = sightings
        for slide in slides:
            self._attempt(slide, sightings[slide.path])
        is_following = self._follow()
        return is_following or any(not (s.is_settled or s.fault) for s in sightings.values())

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

    def _sighted(self, slide: LocalSlide) -> _Sighting:
        try:
            current = digest_of(stamps(slide.files().values()))
        except SlideError as error:
            current = str(error)
        earlier = self._sightings.get(slide.path)
        if earlier and earlier.stamps == current:
            return earlier
        content = self.ledger.content_of(current)
        is_sent = content is not None and self._is_dealt_with(content, slide)
        return _Sighting(current, time.monotonic() + self.quiet_s, is_sent)

    def _attempt(self, slide: LocalSlide, sighting: _Sighting) -> None:
        try:
            if self._send(slide, sighting.stamps):
                sighting.is_settled, sighting.fault = True, None
        except ClientError as error:
            if isinstance(error, RefusedError) and error.code == "UNAUTHENTICATED":
                raise
            if sighting.fault != str(error):
                _log.warning("%s: %s; it will be tried again", slide.path, error)
            is_away = isinstance(error, RefusedError) and error.code == "UNAVAILABLE"
            sighting.fault = str(error)
            sighting.due = time.monotonic() + (0 if is_away else RETRY_AFTER_S)

    def _send(self, slide: LocalSlide, quiet_stamps: str) -> bool:
        """False if the slide has stirred again."""
        files = slide.files().values()
        content = self.ledger.content_of(quiet_stamps) or digest_of(sorted(map(_sha256, files)))
        if digest_of(stamps(files)) != quiet_stamps:
            return False
        self.ledger.note_content(quiet_stamps, content)
        if self._is_dealt_with(content, slide):
            _log.info("%s: its content was sent before", slide.path)
            return True
        options = self._options(slide)
        if self.naming.patterns and not self.naming.options(slide.name).keys() - {"assay"}:
            _log.warning("%s: no pattern gives an identifier, so it goes without", slide.path)
        again = f"-{_scoring_digest(options)}" if self.ledger.sending_of(content) else ""
        try:
            job_id = self.client.submit(slide, key=f"watch-{content}{again}", **options).job_id
            _log.info("%s: sent as job %s", slide.path, job_id)
        except RefusedError as error:
            if error.code != "ALREADY_EXISTS":
                raise
            job_id = None
            _log.warning("%s: the server has it already, by another name or options", slide.path)
        self.ledger.note_sent(content, _scoring_digest(options), job_id)
        return True

    def _options(self, slide: LocalSlide) -> dict[str, Any]:
        return {**self.options, **self.naming.options(slide.name)}

    def _is_dealt_with(self, content: str, slide: LocalSlide) -> bool:
        """A slide that got no score goes again once its scale or assay has been changed."""
        sent = self.ledger.sending_of(content)
        is_changed = sent is not None and sent.options != _scoring_digest(self._options(slide))
        return sent is not None and not (sent.outcome == "unscored" and is_changed)

    def _follow(self) -> bool:
        is_awaiting, unfetched = False, set()
        for job_id in self.ledger.followed():
            try:
                if (job := self.client.job(job_id)).state in ENDED:
                    self.on_end(job)
                    self.ledger.note_ended(job_id, "scored" if job.scored else "unscored")
                is_awaiting |= job.state not in ENDED
            except ClientError as error:
                code = error.code if isinstance(error, RefusedError) else None
                if code == "UNAUTHENTICATED":
                    raise
                unfetched.add(job_id)
                if job_id not in self._unfetched:
                    _log.warning("job %s: %s", job_id, error)
                if code == "NOT_FOUND":
                    self.ledger.note_ended(job_id, "unknown")
                elif code == "UNAVAILABLE":
                    break
        self._unfetched = unfetched
        return is_awaiting


def _scoring_digest(options: Mapping[str, Any]) -> str:
    return digest_of(options.get("assay"), options.get("mpp"))[:16]


def _sha256(path: Path) -> str:
    with reading(path), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
