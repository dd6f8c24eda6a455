import pytest

from support.laboratory import Lis, in_background, notes, observations, validated
from support.review_api import Api, corners
from support.servers import Server, until


def test_a_review_reaches_the_lis_as_p_f_c_and_x(tmp_path, crop):
    with in_background(Lis()) as lis, Server(tmp_path, destinations=[lis.destination]) as server:
        api = Api(server)
        job = api.scored(crop(side=900))
        assert [each["state"] for each in api.get("deliveries")["deliveries"]] == ["held"]
        job.change("reject", ids=[20])
        final = job.change("sign_off")["scores"]
        api.must("POST", f"jobs/{job.id}/accession", {"accession": "S27-9"})
        job.change("reopen", reason="to mark the tumour")
        job.change("include", points=corners(0, 0, 600, 900))
        model = job.result["scores"]["area_sd_um2"]
        job.change("override", key="area_sd_um2", value=12.5, reason="measured by hand")
        corrected = job.change("sign_off")["scores"]
        until(lambda: len(lis.messages) == 3)

        lis.answer = lambda message: [message.create_ack("AE")]
        job.change("reopen", reason="the wrong block")
        job.change("no_score", reason="not this patient's")
        (refused,) = until(lambda: api.get("deliveries")["deliveries"])
        lis.answer = lambda message: [message.create_ack()]
        api.must("POST", f"deliveries/{refused['id']}/resend")
        until(lambda: job.get("")["deliveries"][0]["state"] == "sent")

    assert lis.seen("OBR.F2", "OBR.F25") == [("S27-9", status) for status in "PFCXX"]
    _, signed, marked, none, _ = (observations(validated(each)) for each in lis.messages)
    assert signed["morphometry.all_tissue.count"][::2] == (str(final["count"]), "F")
    assert marked["morphometry.regions.count"][::2] == (str(corrected["count"]), "C")
    assert marked["morphometry.all_tissue.count"][::2] == ("", "D")
    assert "not this patient's" in none["morphometry.no_score"][0]
    own, models = (marked[f"morphometry.regions.area_sd_um2{end}"][0] for end in ("", ".model"))
    assert (float(own), float(models)) == (12.5, pytest.approx(model, abs=0.01))
    assert "the pathologist's own value" in notes(lis.messages[2])
