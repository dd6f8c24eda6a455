"""Who changed what, and that nothing is overwritten or lost."""

from concurrent.futures import ThreadPoolExecutor

from support.review_api import Api, Reviewed, corners
from support.servers import Server, on_stored_jobs


def test_two_reviewers_cannot_overwrite_each_other(server, api, crop):
    job = api.scored(crop())
    tokens = [server.add_token(f"reader-{n}", "reviewer") for n in range(2)]
    jobs = [Reviewed(Api(server, token), job.id) for token in tokens * 3]
    with ThreadPoolExecutor(6) as pool:
        answers = list(pool.map(lambda i: jobs[i].attempt("reject", ids=[i + 1], base=0), range(6)))
    assert sorted(answer.status for answer in answers) == [200, *[409] * 5]
    winner = [answer.status for answer in answers].index(200)
    (revision,) = job.get("/review")["history"]
    assert revision["reviewer"] == f"reader-{winner % 2}"
    assert [cell["id"] for cell in job.get("/gallery/rejected")["cells"]] == [winner + 1]
    late = job.attempt("sign_off", base=0)
    assert (late.status, revision["reviewer"] in late.json["error"]) == (409, True)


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
        ("paint", {}, "`action`"),
        ("reject", {"ids": [10**6]}, "does not have"),
        ("reject", {"ids": [True]}, "`ids`"),
        ("reject", {"ids": []}, "`ids`"),
        ("reject", {"ids": [1], "base": None}, "`base`"),
        ("grade", {"ids": [1], "grade": 2}, "has no grades"),
        ("include", {"points": [[0, 0], [5, 5], [9, 9]]}, "encloses no"),
        ("include", {"points": corners(900, 900, 990, 990)}, "encloses no"),
        ("exclude", {"points": [[0, 0], [5, float("nan")], [9, 9]]}, "`points`"),
        ("exclude", {"points": corners(0, 0, 9, 9), "crop": 1}, "`crop`"),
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
