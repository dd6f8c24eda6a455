"""Seeded histories of orders, scans and reviews, against what a plain LIS is left holding."""

import json
import random
import uuid
from contextlib import suppress

import pytest

from slidemeter.errors import UsageError
from slidemeter.jobs.intake import Intake
from slidemeter.jobs.limits import Limits
from slidemeter.jobs.order import Order
from slidemeter.jobs.orders import Instruction
from slidemeter.jobs.outbox import Route
from slidemeter.jobs.refusal import RefusalError
from slidemeter.jobs.request import JobRequest, ScoringConfig
from slidemeter.jobs.revisions import Revision, Revisions
from slidemeter.jobs.store import Store
from slidemeter.lis.er7 import parse
from slidemeter.results.record import Record
from slidemeter.service.orders.reading import groups_in, instructions_in
from slidemeter.service.orders.settings import OrderSettings
from support.laboratory import Lab


class History:
    """A real store and intake. `lis` has the last message under each filler number."""

    def __init__(self, folder, seed, document):
        self.chance, self.lis = random.Random(seed), {}
        self.record, lab = Record.from_json(document), Lab(folder)
        self.database, self.written = lab.database, json.dumps(document)
        self.store = Store(lab.database, folder, [Route("hl7")], only_ordered=seed % 3 == 0)
        self.revisions = Revisions(lab.database, self.store.outbox)
        self.intake = Intake(self.store, ScoringConfig(), Limits(), lab.metrics, lambda: None)

    def pick(self, *choices):
        return self.chance.choice(choices)

    def jobs(self):
        return self.store.page(999, 999)

    def order(self):
        assay = self.pick("morphometry", "morphometry", "regions")
        order = Order(
            placer=self.pick(*"123"),
            code=assay,
            assay=assay,
            accession=self.pick(*"SST"),
            slide_id=self.pick("A", "A", "B", ""),
            patient_ids=(self.pick(*"PPPQ"),),
        )
        self.store.orders.take([Instruction(self.pick("new", "new", "change", "cancel"), order)])

    def scan(self, request=None):
        upload = self.store.open_upload(1, uuid.uuid4().hex, [], 99)
        (self.store.folder(upload) / "input").mkdir(parents=True)
        whose = {"accession": self.pick(*"SSST", ""), "patient_id": self.pick("", "", "P")}
        assay = self.pick(*["morphometry"] * 3, "regions")
        request = request or JobRequest(assay, ("a",), **whose)
        self.intake.admit(upload, request, self.pick(*"AAB"), "here")

    def serve(self):
        for _ in range(10):
            if not (due := self.store.orders.next_to_score()):
                return
            self.intake.score_as_ordered(due[1], due[0])
        pytest.fail("jobs are made without end")

    def work(self, failing_share=0.2):
        if job := self.store.claim(None):
            if self.chance.random() < failing_share:
                return self.store.settle(job, "failed", reason="the wrong stain")
            (self.store.folder(job) / "result").mkdir()
            (self.store.folder(job) / "result/result.json").write_text(self.written)
            return self.store.settle(job, "done", self.record, scored=True, result="result")
        return None

    def sign(self):
        for job in self.chance.sample(self.jobs(), len(self.jobs()))[:1]:
            revision = Revision(len(self.revisions.listed(job)) + 1, "dr", 0, "sign_off", "")
            self.revisions.add(job, revision, {}, self.record)

    def name(self):
        for job in [job for job in self.jobs() if not job.request.accession][:1]:
            self.intake.correct_accession(job, self.pick(*"ST"), "dr")

    def handle(self):
        """Do one of the worklist's buttons. A corrected scan must leave no job behind."""
        for job in self.chance.sample(self.jobs(), len(self.jobs()))[:1]:
            if (button := self.pick("again", "correct", "correct", "remove")) == "again":
                self.intake.score_again(job, "dr", self.pick(None, None, "regions"))
            elif button == "remove":
                self.store.remove(job, "dr")
            else:
                self.intake.correct_accession(job, self.pick(*"ST"), "dr")
            assert len({each.request.accession for each in self.store.of_scan(job)}) <= 1

    def restore(self):
        """From a backup that lacks nothing."""
        self.database.change("INSERT INTO restores (backed_up) VALUES (0)")
        self.store.recover()

    def confirm(self):
        self.store.outbox.confirm_restore()

    def send(self, is_reliable=False):
        if not (delivery := self.store.outbox.claim("hl7")):
            return False
        fate = "sent" if is_reliable else self.pick("sent", "sent", "answer lost", "refused")
        if fate != "refused":
            order = self.store.outbox.contents(delivery)[-1].order
            header = self.store.get(delivery.job).request.patient_id
            assert not (order and header) or header == order.patient_id
            self.lis[order.filler if order else delivery.job] = delivery
        state = "sent" if fate == "sent" else "waiting"
        self.store.outbox.settle(delivery, state, may_have_arrived=fate != "refused")
        return True

    def standing(self):
        for job in self.jobs():
            order, obstacle, _ = self.store.orders.of(job.id) or (None, "", False)
            if job.request.accession and not (job.withdrawn or job.rescan_of or obstacle):
                yield order.filler if order else job.id, job.id, self.store.is_signed(job)


@pytest.mark.parametrize(
    "seed", [*range(12), *(pytest.param(n, marks=pytest.mark.long) for n in range(12, 400))]
)
def test_the_lis_is_left_with_exactly_the_standing_results(tmp_path, document, seed):
    history = History(tmp_path, seed, document)
    steps = ["order"] * 3 + ["scan", "serve", "work", "send"] * 2 + ["sign", "name", "handle"]
    steps += ["restore", "confirm"] * (seed % 2)
    for _ in range(80):
        with suppress(RefusalError, UsageError):
            getattr(history, history.pick(*steps))()
    history.confirm()
    while history.serve() or history.work() or history.send(is_reliable=True):
        pass
    held = [(key, d.job, d.stage) for key, d in history.lis.items() if d.stage != "withdrawn"]
    found = [(key, job, stage != "preliminary") for key, job, stage in held]
    assert sorted(found) == sorted(history.standing())


def ordered(history, action="new", accession="S", slide_id="A", assay="morphometry"):
    order = Order(placer="1", code=assay, assay=assay, accession=accession, slide_id=slide_id)
    history.store.orders.take([Instruction(action, order)])
    return order


def scanned(history, accession="S", name="A"):
    upload = history.store.open_upload(1, uuid.uuid4().hex, [], 99)
    (history.store.folder(upload) / "input").mkdir(parents=True)
    history.intake.admit(upload, JobRequest("morphometry", ("a",), accession=accession), name, "")
    return history.store.claim(None)


def revise(history, job, action="sign_off"):
    history.revisions.add(job, Revision(1, "dr", 0, action, ""), {}, history.record)


def test_an_orders_new_result_waits_for_the_withdrawal_under_its_old_number(tmp_path, document):
    history = History(tmp_path, 1, document)
    order = ordered(history)
    jobs = [scanned(history, accession) for accession in "ST"]
    for job in jobs:
        history.store.settle(job, "done", history.record, scored=True)
    while history.send(is_reliable=True):
        pass
    ordered(history, "change", "T")
    withdrawal = history.store.outbox.claim("hl7")
    assert (withdrawal.job, withdrawal.stage) == (jobs[0].id, "withdrawn")
    history.store.outbox.settle(withdrawal, "waiting", "not now", wait_s=3600)
    while history.send(is_reliable=True):
        pass
    assert history.lis[order.filler].job == jobs[0].id
    history.store.outbox.resend(withdrawal.id)
    while history.send(is_reliable=True):
        pass
    assert history.lis[order.filler].job == jobs[1].id


def test_a_slide_that_a_reviewer_has_taken_up_keeps_its_order(tmp_path, document):
    history = History(tmp_path, 1, document)
    order, job = ordered(history, slide_id=""), scanned(history)
    history.store.settle(job, "done", reason="too few cells")
    revise(history, job, "override")
    scanned(history, name="B")
    assert not history.store.get(job.id).withdrawn
    assert history.store.orders.of(job.id).order == order


def sent(history):
    """Each message that goes out now, as its accession number and stage."""
    messages = []
    while delivery := history.store.outbox.claim("hl7"):
        history.store.outbox.settle(delivery, "sent")
        messages.append((delivery.accession, delivery.stage))
    return messages


@pytest.mark.parametrize(
    ("is_confirmed_first", "asked", "stages"),
    [
        (False, "", ["withdrawn", "preliminary", "corrected"]),
        (True, "200109090146+0100", ["withdrawn", "preliminary", "corrected"]),
        (True, "22860101", ["preliminary", "final"]),
    ],
)
def test_a_lost_order_gets_no_second_final(tmp_path, document, is_confirmed_first, asked, stages):
    history = History(tmp_path, 1, document)
    history.restore()
    if is_confirmed_first:
        history.confirm()
    message = f"MSH|^~\\&|||||{asked}||ORM^O01\rORC|NW|1\rOBR|1|||NM||||||||||||||S"
    settings = OrderSettings("OBR-18", assays={"NM": "morphometry"})
    history.store.orders.take([*instructions_in(*groups_in(parse(message)), settings)])
    history.store.settle(job := scanned(history), "done", history.record, scored=True)
    revise(history, job)
    assert [stage for _, stage in sent(history)] == stages


@pytest.mark.parametrize("repeated", ["correction", "removal"])
def test_a_restore_sends_nothing_under_a_number_found_wrong_since(tmp_path, document, repeated):
    history = History(tmp_path, 1, document)
    history.scan(JobRequest("morphometry", ("a",), accession="S"))
    history.work(failing_share=0)
    (job,) = history.jobs()
    if repeated == "correction":
        revise(history, job)
    sent(history)
    history.restore()
    if repeated == "correction":
        history.intake.correct_accession(job, "T", "dr")
    else:
        again = history.intake.score_again(job, "dr")
        history.work(failing_share=0)
        assert {stage for _, stage in sent(history)} == {"withdrawn"}
        history.store.remove(again, "dr")
    history.confirm()
    expected = [("S", "withdrawn"), ("T", "final")] if repeated == "correction" else []
    assert sent(history) == expected


@pytest.mark.parametrize("had_a_slide", [False, True])
def test_after_a_restore_no_job_gives_an_order_a_second_final(tmp_path, document, had_a_slide):
    history = History(tmp_path, 1, document)
    order = ordered(history)
    if had_a_slide:
        history.store.settle(scanned(history), "done", history.record, scored=True)
    history.restore()
    ordered(history)
    history.confirm()
    history.store.settle(job := scanned(history), "done", history.record, scored=True)
    revise(history, job)
    while history.send(is_reliable=True):
        pass
    assert history.lis[order.filler].stage == history.revisions.standing(job).stage == "corrected"


def test_a_migrated_stores_duplicates_end_at_the_next_sign_off(tmp_path, document):
    history, jobs = History(tmp_path, 1, document), []
    for name in "ABC":
        jobs.append(scanned(history, name=name))
        history.store.settle(jobs[-1], "done", history.record, scored=True)
    revise(history, jobs[0])
    history.database.change("UPDATE jobs SET name = 'A'")
    revise(history, jobs[1])
    while history.send(is_reliable=True):
        pass
    assert [(d.job, d.stage) for d in history.lis.values()] == [(jobs[1].id, "final")]
    assert history.store.get(jobs[2].id).rescan_of == jobs[1].id
