"""Who changed what, and that nothing is overwritten or lost."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from support.review_api import Api, Reviewed, corners
from support.servers import Server, on_stored_jobs


@pytest.fixture(scope="module")
def readers(server):
    return [Api(server, server.add_token(f"reader-{n}", "reviewer")) for n in range(2)]


def rejected(job):
    return sorted(cell["id"] for cell in job.get("/gallery/rejected")["cells"])


def test_edits_to_different_objects_all_stand(api, readers, crop):
    job = api.scored(crop())
    jobs = [Reviewed(reader, job.id) for reader in readers * 3]
    with ThreadPoolExecutor(6) as pool:
        answers = list(pool.map(lambda i: jobs[i].attempt("reject", ids=[i + 1], base=0), range(6)))
    assert [answer.status for answer in answers] == [200] * 6
    assert rejected(job) == [1, 2, 3, 4, 5, 6]
    unseen = job.attempt("restore", ids=[2], base=0)
    assert (unseen.status, "reader-1 has just changed" in unseen.json["error"]) == (409, True)
    assert job.attempt("sign_off", base=5).status == 409
    assert job.attempt("revert", revision=0, base=5).status == 409


def test_undo_takes_back_only_ones_own_edit(api, readers, crop):
    job = api.scored(crop())
    mine, theirs = (Reviewed(reader, job.id) for reader in readers)
    mine.change("reject", ids=[1, 2])
    theirs.change("reject", ids=[3])
    theirs.change("restore", ids=[2])
    theirs.change("reject", ids=[2])
    mine.change("undo")
    assert rejected(job) == [2, 3]
    assert "you have no edit" in mine.attempt("undo").json["error"]
    theirs.change("undo")
    assert rejected(job) == [3]


def test_an_edit_that_changes_nothing_is_no_revision(api, crop):
    job = api.scored(crop())
    job.change("exclude", points=corners(0, 0, 90, 90))
    job.change("reject", ids=[1])
    for action, change in [
        ("reject", {"ids": [1], "base": 1}),
        ("restore", {"ids": [2]}),
        ("exclude", {"points": corners(0, 0, 90, 90)}),
        ("redraw", {"area": 1, "points": corners(0, 0, 90, 90)}),
        ("revert", {"revision": 2}),
    ]:
        answer = job.attempt(action, **change).json
        assert (answer["revision"], answer["is_changed"]) == (2, False), action
    job.change("undo")
    assert rejected(job) == []


def test_a_signed_result_changes_only_by_reopening(api, crop):
    job = api.scored(crop(), accession="Signed-17/bÄ")
    assert job.change("sign_off")["review"]["state"] == "signed"
    assert [row["signed_by"] for row in api.get("jobs?search=signed-17")["jobs"]] == ["first"]
    assert api.get("jobs?search=signed-17&unsigned")["jobs"] == []
    assert job.attempt("reject", ids=[1]).status == job.attempt("sign_off").status == 409
    assert job.attempt("reopen").status == 400
    job.change("reopen", reason="a fold was missed")
    assert len(api.get("jobs?search=17/B%C3%A4&unsigned")["jobs"]) == 1
    verdict = job.change("no_score", reason="too much\nnecrosis")
    assert verdict["reason"] == "the reviewer gave no score: too much necrosis"
    assert not any(verdict["scores"].values())
    assert job.get("")["score"]["value"] is None
    assert job.get("/review")["panel"]["main"] == []
    assert (
        job.change("reopen", reason="by mistake")["scores"]
        == job.get("/result?revision=0")["scores"]
    )


def test_undo_goes_back_edit_by_edit(api, crop):
    job = api.scored(crop())
    for cell in (1, 2, 3):
        job.change("reject", ids=[cell])
    job.change("sign_off")
    job.change("reopen", reason="again")
    left = []
    while job.get("/review")["undoable"]:
        job.change("undo")
        left.append(job.get("/gallery/rejected")["total"])
    assert left == [2, 1, 0]
    job.change("revert", revision=3)
    assert job.get("/gallery/rejected")["total"] == 3
    job.change("revert", revision=1)
    job.change("undo")
    assert job.get("/gallery/rejected")["total"] == 3


def test_revisions_survive_a_kill(tmp_path, crop):
    with Server(tmp_path) as server:
        job = Api(server).scored(crop())
        job.change("exclude", points=corners(0, 0, 200, 200))
        before = job.change("reject", ids=[20, 21])
        server.kill()
        server.start()
        assert job.result == before
        assert job.change("sign_off")["scores"] == before["scores"]


def test_a_wrong_change_is_named_and_leaves_no_revision(api, crop):
    job = api.scored(crop())
    for action, change, cause in [
        ("polish", {}, "`action`"),
        ("reject", {"ids": [10**6]}, "does not have"),
        ("reject", {"ids": [True]}, "`ids`"),
        ("reject", {"ids": []}, "`ids`"),
        ("reject", {"ids": [1], "base": None}, "`base`"),
        ("grade", {"ids": [1], "grade": 2}, "has no grades"),
        ("include", {"points": [[0, 0], [5, 5], [9, 9]]}, "encloses no"),
        ("include", {"points": corners(900, 900, 990, 990)}, "encloses no"),
        ("exclude", {"points": [[0, 0], [5, float("nan")], [9, 9]]}, "`points`"),
        ("exclude", {"points": corners(0, 0, 9, 9), "crop": 1}, "`crop`"),
        (
            "exclude",
            {"points": np.random.default_rng(0).uniform(0, 400, (250, 2)).tolist()},
            "crosses",
        ),
        ("paint", {"points": corners(0, 0, 9, 9), "class": "stroma"}, "no map to paint"),
        ("redraw", {"points": corners(0, 0, 30, 30)}, "either"),
        ("redraw", {"points": corners(0, 0, 30, 30), "id": 10**30}, "`id`"),
        ("comment", {"text": "\n"}, "`text`"),
        ("erase", {"area": 0}, "no drawn area"),
        ("revert", {"revision": 1}, "`revision`"),
        ("no_score", {"reason": " "}, "`reason`"),
    ]:
        answer = job.attempt(action, **change)
        assert (answer.status, cause in answer.json["error"]) == (400, True), answer
    assert job.get("")["revision"] == 0


def test_a_store_of_schema_3_opens_with_its_revisions_and_outbox(tmp_path):
    with on_stored_jobs(tmp_path, schema=3) as server:
        job = Reviewed(Api(server, "stored"), "ended")
        assert (job.result["scores"]["area_mean_um2"], job.get("")["signed_by"]) == (36, "first")
        assert [each["status"] for each in job.get("")["deliveries"]] == ["final"]
        job.change("reopen", reason="to check")
        assert job.change("undo")["scores"]["area_mean_um2"] == 26


def test_the_answer_to_an_edit_does_not_grow_with_the_history(api, crop):
    job = api.scored(crop())
    answers = [job.attempt(action, ids=[1]) for action in ("reject", "restore") * 25]
    assert len(answers[49].body) == pytest.approx(len(answers[25].body), rel=0.01)
    numbers = [each["number"] for each in answers[-1].json["history"]]
    while numbers[-1] > 1:
        numbers += [each["number"] for each in job.get(f"/history?before={numbers[-1]}")["history"]]
    assert numbers == list(range(50, 0, -1))
