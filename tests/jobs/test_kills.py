"""A laboratory's day with the server killed again and again. The LIS must end with what stands."""

import random
import threading
from collections import Counter
from contextlib import suppress
from http.client import HTTPException

import pytest

from slidemeter_client import RefusedError
from support.forked_servers import ForkedServer
from support.laboratory import Lis, in_background, ledger
from support.ordering import order_message, order_table, send_order
from support.review_api import Api, Reviewed, corners
from support.servers import until

CHECKED_EVERY = 20
SLIDES = ("A1", "A2")
# How a call ends if the server dies under it.
CUT_OFF = (OSError, HTTPException, AssertionError, RefusedError)


class Day:
    """Does one seeded thing after another, and remembers what the server has acknowledged."""

    def __init__(self, server, orders, crop, seed):
        self.server, self.orders, self.crop = server, orders, crop
        self.api, self.chance = Api(server), random.Random(seed)
        self.accessions, self.placed, self.scans = ["K-0"], {}, 0
        self.acknowledged, self.signatures, self.done = set(), set(), Counter()

    def act(self, client):
        acts = {self.scan: 3, self.order: 2, self.cancel_order: 0.4, self.review: 7, self.move: 1}
        (act,) = self.chance.choices([*acts], [*acts.values()])
        if act(client):
            self.done[act.__name__] += 1

    def scan(self, client):
        """Slides come up again, so that many scans are rescans."""
        self.scans += 1
        if self.chance.random() < 0.3:
            self.accessions.append(f"K-{self.scans}")
        path = self.crop("scan.tif", self.scans % 4, 200 + self.scans % 97)
        job = client.submit(path, accession=self._accession(), slide_id=self.chance.choice(SLIDES))
        self.acknowledged.add(job.job_id)
        return True

    def order(self, client):
        slide = self._accession(), self.chance.choice(SLIDES)
        placer = self.placed.setdefault(slide, f"O-{len(self.placed)}")
        return send_order(self.orders, order_message(placer, *slide))["MSA.F1"] == "AA"

    def cancel_order(self, client):
        if self.placed:
            slide, placer = self.chance.choice([*self.placed.items()][-4:])
            cancellation = order_message(placer, *slide, control="CA")
            return send_order(self.orders, cancellation)["MSA.F1"] == "AA"
        return False

    def review(self, client):
        """Sign a result, or correct a signed one. Either may be cut off half way."""
        if not (job := self._reviewable(client)):
            return False
        review = Reviewed(self.api, job.job_id)
        if job.signed_by:
            review.attempt("reopen", reason="a second look")
        left = self.chance.randrange(150)
        review.attempt("exclude", points=corners(left, 0, left + 30, 200))
        return self.sign(review, is_scored=self.chance.random() < 0.9)

    def sign(self, review, is_scored=True):
        answer = review.attempt("sign_off") if is_scored else review.attempt("no_score", reason="x")
        if answer.status == 200:
            self.signatures.add((review.id, answer.json["revision"]))
        return answer.status == 200

    def move(self, client):
        if not (job := self._reviewable(client)):
            return False
        path = f"/api/jobs/{job.job_id}/accession"
        answer = self.api.call("POST", path, {"accession": self._accession()})
        if answer.status == 200:
            self.acknowledged.add(answer.json["id"])
        return answer.status == 200

    def _accession(self):
        return self.chance.choice(self.accessions[-4:])

    def _reviewable(self, client):
        jobs = [job for job in client.jobs("done") if job.stage != "withdrawn"]
        return self.chance.choice(jobs[:8]) if jobs else None


def check(day, client, lis):
    """Let the work end, and compare the LIS with the server."""
    until(lambda: not [*client.jobs("queued"), *client.jobs("running")], 600)
    for listed in client.jobs("done"):
        job = client.job(listed.job_id)  # signing its rescan may have superseded it just now
        if job.revision and job.stage == "preliminary":  # its review was cut off
            review = Reviewed(day.api, job.job_id)
            assert day.sign(review) or day.sign(review, is_scored=False)
    until(lambda: not [*client.jobs("queued"), *client.jobs("running")], 600)
    until(lambda: not day.server.metric("slidemeter_deliveries"), 600)

    jobs = list(client.jobs())
    assert day.acknowledged <= {job.job_id for job in jobs}
    assert not [job.reason for job in client.jobs("failed")]
    for job_id, revision in day.signatures:
        assert client.result(job_id, revision)["standing"]["signed_by"]
    standing = {}
    for job in jobs:
        if job.stage != "withdrawn" and not job.rescan_of:
            slide = job.options.accession, job.options.slide_id
            assert slide not in standing
            count = client.result(job.job_id)["scores"]["count"]
            standing[slide] = (bool(job.signed_by), count) if job.scored else None
    assert ledger(lis) == {slide: result for slide, result in standing.items() if result}
    assert "ERROR" not in day.server.log.read_text()
    rescans = sum(bool(job.superseded_by or job.rescan_of) for job in jobs)
    print(f"{dict(day.done)}, {len(jobs)} jobs, {rescans} replaced or waiting,", end=" ")
    print(f"{len(standing)} slides, {len(lis.messages)} messages", flush=True)


@pytest.mark.parametrize(
    "kills", [2, pytest.param(200, marks=[pytest.mark.long, pytest.mark.timeout(7200)])]
)
def test_the_lis_ends_with_exactly_the_standing_results(tmp_path, crop, kills):
    orders, chance = order_table(), random.Random(kills)
    with (
        in_background(Lis()) as lis,
        ForkedServer(
            tmp_path / "s", destinations=[lis.destination], orders=orders, tries=1
        ) as server,
    ):
        day = Day(server, orders, crop, kills)
        for kill in range(kills):
            with server.client(patience_s=0) as client:
                if kill % 10 == 0:  # else no worker would live to end a job
                    day.scan(client)
                    day.scan(client)
                    until(lambda: not [*client.jobs("queued")], 600)
                for _ in range(chance.choice([0, 0, 2, 4])):  # so that a slow machine does as much
                    day.act(client)
                killer = threading.Timer(chance.uniform(0, 0.3), server.kill)
                killer.start()
                while killer.is_alive():
                    with suppress(*CUT_OFF):
                        day.act(client)
            server.start()
            if kill + 1 == kills or (kill + 1) % CHECKED_EVERY == 0:
                print(f"after {kill + 1} kills:", end=" ")
                with server.client() as client:
                    check(day, client, lis)
        assert kills < 200 or min(day.done[act] for act in ("scan", "order", "review", "move")) > 5
