import math
import sqlite3

import pytest

from slidemeter.errors import UsageError
from slidemeter.jobs.intake import give_accession
from slidemeter.jobs.outbox import Route
from slidemeter.jobs.refusal import RefusalError
from support.inputs import run
from support.laboratory import Lab


def test_without_a_destination_nothing_is_written(tmp_path, document):
    lab = Lab(tmp_path)
    assert lab.scored(document).state == "done"
    assert lab.states() == []


def test_a_job_does_not_end_unless_its_delivery_is_written(lab, document):
    lab.database.change(
        "CREATE TRIGGER full BEFORE INSERT ON deliveries BEGIN SELECT RAISE(ABORT, 'full'); END"
    )
    with pytest.raises(sqlite3.Error):
        lab.scored(document)
    assert (lab.store.count("running"), lab.store.count("done")) == (1, 0)


def test_a_result_without_an_accession_is_held_until_it_has_one(lab, document):
    job = lab.scored(document, accession=" ")
    lab.sign(job, "final", document)
    held = lab.outbox.deliveries(troubled_only=True)
    assert [delivery.state for delivery in held] == ["held", "held"]
    assert not lab.outbox.resend(held[0].id)
    assert lab.outbox.claim("hl7") is None
    for bad in ("", "a\rb", "x" * 201):
        with pytest.raises(UsageError, match="printable"):
            give_accession(lab.store, job, bad)
    give_accession(lab.store, job, " B-2 ")
    with pytest.raises(RefusalError, match="already"):
        give_accession(lab.store, job, "C-3")
    reports = [lab.next_report() for _ in held]
    assert [(r.delivery.status, r.accession) for r in reports] == [
        ("preliminary", "B-2"),
        ("final", "B-2"),
    ]
    assert lab.store.page(9, 9, accession="B-2")[0].id == job.id


def test_a_message_that_waits_holds_back_its_own_job_alone(lab, document):
    job, other = lab.scored(document), lab.scored(document, accession="B-2")
    lab.sign(job, "final", document)
    lab.outbox.settle(first := lab.outbox.claim("hl7"), "waiting", "down", wait_s=3600)
    assert lab.next_report().job.id == other.id
    assert lab.outbox.claim("hl7") is None
    assert lab.outbox.resend(first.id)
    assert [lab.next_report().delivery.status for _ in range(2)] == ["preliminary", "final"]


def test_an_old_message_is_never_resent_over_a_newer_one(lab, document):
    job = lab.scored(document)
    rejected = lab.next_report("failed").delivery
    assert len(lab.outbox.deliveries(troubled_only=True)) == 1
    lab.sign(job, "final", document)
    assert lab.next_report().delivery.status == "final"
    assert not lab.outbox.resend(rejected.id)
    assert lab.outbox.deliveries(troubled_only=True) == []


@pytest.mark.parametrize("state", ["held", "waiting", "failed"])
def test_a_job_that_owes_a_result_is_not_deleted(lab, document, state):
    job = lab.scored(document, accession="" if state == "held" else "A-1")
    if state == "failed":
        lab.next_report("failed")
    assert lab.store.unchanged_since(math.inf, "done") == []
    with pytest.raises(RefusalError, match="not been delivered"):
        lab.store.delete(job)
    assert lab.outbox.dismiss(1)
    lab.store.delete(*lab.store.unchanged_since(math.inf, "done"))
    assert (lab.store.get(job.id), lab.states()) == (None, [])


def test_a_destination_can_ask_for_signed_results_only(tmp_path, document):
    lab = Lab(tmp_path, Route("all"), Route("signed", signed_only=True))
    lab.sign(lab.scored(document), "final", document)
    assert [d.status for d in lab.outbox.deliveries() if d.destination == "signed"] == ["final"]


def test_an_assay_can_send_signed_results_only(tmp_path, document):
    lab = Lab(tmp_path, Route("hl7"), Route("fhir"), Route("webhook"))
    job = lab.scored(document | {"assay": "stils"})
    assert lab.states() == []
    lab.sign(job, "final", document)
    assert lab.states() == [("final", "waiting")] * 3


def test_a_destination_that_was_removed_shows_as_a_failure(lab, document):
    lab.scored(document)
    assert lab.outbox.fail_unrouted() == 0
    assert Lab(lab.folder, Route("renamed")).outbox.fail_unrouted() == 1
    assert "no longer configured" in lab.outbox.deliveries(troubled_only=True)[0].error


def test_the_command_lists_releases_resends_and_dismisses(lab, document, capsys):
    job, data = lab.scored(document, accession=""), ("--data", lab.folder)
    assert run("outbox", "list", "--troubled", *data) == 0
    assert f"1\t{job.id}\thl7\tpreliminary\theld" in capsys.readouterr().out
    assert run("outbox", "release", job.id, "A-7", *data) == 0
    assert lab.next_report("failed").accession == "A-7"
    assert run("outbox", "resend", 1, *data) == 0
    assert lab.states() == [("preliminary", "waiting")]
    assert run("outbox", "dismiss", 1, 99, *data) == 2
    assert "cannot dismiss 99" in capsys.readouterr().err
    assert lab.states() == [("preliminary", "dismissed")]


def test_what_is_owed_is_counted_beyond_a_page(lab):
    for number in range(205):
        lab.scored(None, f"A-{number}" if number % 100 == 0 else "", "broken")
    assert (len(lab.outbox.owed()), lab.outbox.counts()) == (200, (205, 202, 0))


@pytest.mark.parametrize(("accession", "state"), [("A-1", "waiting"), ("", "held")])
def test_what_was_given_up_is_marked_and_can_be_sent_after_all(
    lab, document, capsys, accession, state
):
    lab.scored(document, accession)
    assert lab.outbox.dismiss(1, "dr-a")
    (marked,) = lab.outbox.given_up()
    assert (marked.given_up_by, marked.can_resend, marked.is_owed) == ("dr-a", True, False)
    run("outbox", "list", "--data", lab.folder)
    assert "given up by dr-a" in capsys.readouterr().out
    assert run("outbox", "resend", 1, "--data", lab.folder) == 0
    assert (lab.states(), lab.outbox.given_up()) == ([("preliminary", state)], [])


def test_what_was_given_up_is_not_sent_once_it_is_superseded(lab, document):
    lab.scored(document)
    lab.outbox.dismiss(1)
    lab.scored(document)
    assert not lab.outbox.resend(1)
    assert lab.outbox.given_up() == []
