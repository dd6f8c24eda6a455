"""How the watcher keeps up with its jobs: their ends, reviews and successors, and a restore."""

import logging
from collections.abc import Callable, Sequence

from google.protobuf.timestamp_pb2 import Timestamp

from slidemeter_client.client import ENDED, Client
from slidemeter_client.errors import ClientError, RefusedError
from slidemeter_client.records import REPORTED_BEFORE_UPGRADE, Followed, WatchRecord, digest_of
from slidemeter_client.v1.scoring_pb2 import Job, Restore

JOBS_AT_ONCE = 200
_log = logging.getLogger("slidemeter_client")


class Follower:
    """Tells `on_end` of each job that has ended, and again whenever its standing changes.

    Each poll asks about all the awaited jobs, and about some of the ended ones in turn.
    `unfetched` has the jobs at which the last try failed.
    """

    def __init__(self, client: Client, record: WatchRecord, on_end: Callable[[Job], None]) -> None:
        self._client, self._record, self._on_end = client, record, on_end
        self.unfetched: set[str] = set()
        self.has_lost_jobs = False
        self._last_asked, self._has_asked_all = "", False

    def poll(self) -> bool:
        """Returns whether more is awaited, or some jobs have never been asked about."""
        awaited, ended = self._record.awaited(), self._record.ended(self._last_asked, JOBS_AT_ONCE)
        jobs = [*awaited, *ended]
        try:
            for start in range(0, len(jobs), JOBS_AT_ONCE):
                self._check(jobs[start : start + JOBS_AT_ONCE])
        except RefusedError as error:
            self._note_fault("*", error)
            return False
        self.unfetched.discard("*")
        self._last_asked = ended[-1].job_id if len(ended) == JOBS_AT_ONCE else ""
        self._has_asked_all |= not self._last_asked
        is_awaiting = any(job.job_id not in self.unfetched for job in self._record.awaited())
        return is_awaiting or not self._has_asked_all

    def _check(self, followed: Sequence[Followed]) -> None:
        checked = self._client.check_jobs([each.job_id for each in followed])
        jobs = {job.job_id: job for job in checked.jobs}
        for each in followed:
            try:
                if job := jobs.get(each.job_id):
                    self._keep_up(each, job)
                else:
                    self._let_go(each, checked.restores)
                self.unfetched.discard(each.job_id)
            except ClientError as error:
                if isinstance(error, RefusedError) and error.code == "UNAVAILABLE":
                    raise
                self._note_fault(each.job_id, error)

    def _keep_up(self, followed: Followed, job: Job) -> None:
        facts = job.state, job.revision, job.stage, job.signed_by, job.reason, job.superseded_by
        now = digest_of(*facts, job.options.accession)[:16]
        if job.state not in ENDED or now == followed.reported:
            return
        if job.superseded_by:
            successor = self._client.current(job.job_id)
            self._record.follow(successor.job_id, seconds(successor.submit_time))
        is_untouched = not job.revision and job.stage == "preliminary"
        if not (followed.reported == REPORTED_BEFORE_UPGRADE and is_untouched):
            self._on_end(job)
        # Another scale or assay is no remedy for what a reviewer or a later job has settled.
        is_unscored = is_untouched and not (job.scored or job.rescan_of)
        ended = Followed(job.job_id, seconds(job.submit_time), now)
        self._record.note_ended(ended, "unscored" if is_unscored else "scored")

    def _let_go(self, job: Followed, restores: Sequence[Restore]) -> None:
        is_lost = any(
            job.submitted is None
            or seconds(each.backup_time) <= job.submitted <= seconds(each.restore_time)
            for each in restores
        )
        if is_lost or job.reported is None:
            how = "lost it in a restore" if is_lost else "no longer has it"
            _log.warning("job %s: the server %s", job.job_id, how)
        self._record.note_gone(job.job_id, is_lost)
        self.has_lost_jobs |= is_lost

    def _note_fault(self, job_id: str, error: ClientError) -> None:
        if isinstance(error, RefusedError) and error.code == "UNAUTHENTICATED":
            raise error
        if job_id not in self.unfetched:
            _log.warning("job %s: %s", job_id, error)
        self.unfetched.add(job_id)


def seconds(time: Timestamp) -> float:
    return time.ToMicroseconds() / 1e6
