"""The agent beside a scanner. It polls, because network shares announce no changes."""

import hashlib
import logging
import os
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from slidemeter_client.client import Client
from slidemeter_client.companions import is_named_like_a_label
from slidemeter_client.errors import ClientError, RefusedError, SlideError
from slidemeter_client.following import Follower, seconds
from slidemeter_client.name_rules import NameRules
from slidemeter_client.records import Sent, WatchRecord, digest_of
from slidemeter_client.slides import LocalSlide, reading, slides_in, stamps
from slidemeter_client.v1.scoring_pb2 import Job

FIRST_RETRY_S = 60.0
LONGEST_RETRY_S = 3600.0
# A scanner may write the picture of a label long before the slide that shows it to be one.
LABEL_QUIETS = 20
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
    """Sends a folder's slides with `options`. `on_end` hears of each job that ends or changes."""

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
        self._follower = Follower(self.client, self.record, self.on_end)

    @property
    def faults(self) -> int:
        return len(self._unreadable | self._follower.unfetched) + sum(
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
        # Lost slides go in their first order, so that a rescan is still the later one.
        for slide in sorted(slides, key=lambda each: self._place(states[each.path])):
            self._attempt(slide, states[slide.path])
        is_following = self._follower.poll()
        if self._follower.has_lost_jobs:
            self._follower.has_lost_jobs, self._states = False, {}
            return True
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
        if why := self.rules.why_skipped(slide.name, slide.path.name):
            if not earlier:
                _log.info("%s: not sent, as %s", slide.path, why)
            return _SlideState(current, 0, is_settled=True)
        content = self.record.content_of(current)
        is_sent = content is not None and self._is_dealt_with(content, slide)
        quiet_s = self.quiet_s * (LABEL_QUIETS if is_named_like_a_label(slide.path) else 1)
        return _SlideState(current, time.monotonic() + quiet_s, is_sent)

    def _place(self, state: _SlideState) -> int:
        return self.record.place_of(self.record.content_of(state.stamps) or "")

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
            if code in ("FAILED_PRECONDITION", "INVALID_ARGUMENT"):  # it waits for a person
                state.retry_s = min(2 * state.retry_s, LONGEST_RETRY_S)

    def _send(self, slide: LocalSlide, quiet_stamps: str) -> bool:
        """Send a slide unless it was sent before. False if it has changed again."""
        files = slide.files().values()
        content = self.record.content_of(quiet_stamps) or digest_of(sorted(map(_sha256, files)))
        if digest_of(stamps(files)) != quiet_stamps:
            return False
        options, sent = self._options(slide), self.record.sent(content)
        key, lost_id = f"watch-{content}", None
        if sent and self._is_dealt_with(content, slide):
            if self._is_known_to_server(slide, sent):
                self.record.note_content(quiet_stamps, content)
                return True
            key += f"-{digest_of(slide.name, sent.job_id)[:16]}"
        elif sent and sent.outcome == "lost":
            key, lost_id = sent.key, sent.job_id
        elif sent:
            key += f"-{_scoring_digest(options)}"
        else:
            self.record.note_content(quiet_stamps, content)
        if self.rules.patterns and not self.rules.options(slide.name).keys() - {"assay"}:
            _log.warning("%s: no pattern finds an identifier in its name", slide.path)
        try:
            job = self.client.submit(slide, key=key, lost_job_id=lost_id, **options)
            _log.info("%s: sent as job %s", slide.path, job.job_id)
        except RefusedError as error:
            if error.code != "ALREADY_EXISTS":
                raise
            _log.warning("%s: the server has it already, by another name or options", slide.path)
            self._is_known_to_server(slide, Sent("", None, None, key))
            self.record.note_sent(content, _scoring_digest(options), key, None)
        else:
            self.record.follow(job.job_id, seconds(job.submit_time))
            self.record.note_sent(content, _scoring_digest(options), key, job.job_id)
        self.record.note_content(quiet_stamps, content)
        return True

    def _is_known_to_server(self, slide: LocalSlide, sent: Sent) -> bool:
        """Tell the server of a sent scan's new name. False if the scan must go under that."""
        named = self.rules.options(slide.name)
        accession, slide_id = named.get("accession", ""), named.get("slide_id", "")
        job = None
        try:
            if accession:
                renamed = sent.job_id or "", sent.key, slide.name, accession, slide_id
                job = self.client.report_renamed(*renamed)
        except RefusedError as error:
            if error.code != "NOT_FOUND":  # which means that the job was deleted
                raise
        own = (job.options.accession, job.options.slide_id or job.name) if job else ("", "")
        if job is None or own == (accession, slide_id or own[1]):
            _log.info("%s: its content was sent before", slide.path)
        elif job.stage == "withdrawn":
            return False
        else:
            _log.warning(
                "%s: conflict: this scan was sent as %s, slide %s (job %s), and its result stays "
                "there until a reviewer corrects it on the review page",
                *(slide.path, own[0] or "no accession", own[1], job.job_id),
            )
        return True

    def _options(self, slide: LocalSlide) -> dict[str, Any]:
        return {**self.options, **self.rules.options(slide.name)}

    def _is_dealt_with(self, content: str, slide: LocalSlide) -> bool:
        """Whether it was sent. One that got no score goes again with another scale or assay."""
        if (sent := self.record.sent(content)) is None or sent.outcome == "lost":
            return False
        return sent.outcome != "unscored" or sent.options == _scoring_digest(self._options(slide))


def _scoring_digest(options: Mapping[str, Any]) -> str:
    """Of the options that can give a score to a slide that had none."""
    overrules = options.get("mpp") and options.get("mpp_is_fallback") is False
    further = filter(None, [options.get("stain"), overrules])
    return digest_of(options.get("assay"), options.get("mpp"), *further)[:16]


def _sha256(path: Path) -> str:
    with reading(path), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
