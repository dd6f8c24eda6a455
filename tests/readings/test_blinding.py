"""What a reader's token gets from the server, over every route and every call."""

import asyncio
import io
import re
from contextlib import closing

import grpc
import numpy as np
import pytest
import tifffile
from grpc_health.v1 import health_pb2
from grpc_reflection.v1alpha import reflection_pb2
from PIL import Image

from slidemeter.jobs.database import Database
from slidemeter.service.config import load_config
from slidemeter.service.server import _backend
from slidemeter.service.web import _application
from slidemeter_client.v1 import scoring_pb2
from support.inputs import run
from support.review_api import Api
from support.servers import NO_PROXY, code_of

VIEW = "left=0&top=0&right=1300&bottom=1200&px=1"
READERS_OWN = ("/api/readings", "/api/session")


@pytest.fixture(scope="module")
def routes(tmp_path_factory):
    """Every method and route that the server has, from its own router."""

    async def listed():
        config = load_config(tmp_path_factory.mktemp("data"), None, {})
        with closing(Database(config.data)) as database:
            router = _application(config, _backend(config, database)).router
        return {(route.method, route.resource.canonical) for route in router.routes()}

    return sorted(each for each in asyncio.run(listed()) if not re.match("/$|/static", each[1]))


@pytest.fixture(scope="module")
def study(lab, lavage):
    """Ann is in her second blind round, and Bo has answered his first."""
    rounds = "--rounds", "blind,blind,assisted", "--washout-days", 0
    study = lab.create("macrophages", "--jobs", "ACC-7391", *rounds)
    for name, x in (("ann", 111.25), ("bo", 222.75)):
        reader = study.reader(name)
        reader.enter(0, "mark", id=f"{name}smark", points=[[x, 50]], label="3")
        reader.enter(0, "answer", has_no_more=True, comment=f"{name} thinks so")
    assert study.reader("ann").hand_in().status == 200
    return study


def filled(route, study, lavage, number):
    known = {"job": lavage.id, "study": study.id, "round": number, "key": "ths", "cell": 1}
    return re.sub(r"\{(\w+)\}", lambda name: str(known.get(name[1], 0)), route) + f"?{VIEW}"


def test_a_reader_is_refused_on_every_route_but_their_own(lab, lavage, study, routes):
    ann = Api(lab.server, lab.token("ann"))
    others = [(method, route) for method, route in routes if not route.startswith(READERS_OWN)]
    assert {("GET", "/metrics"), ("GET", "/api/jobs/{job}/result")} < {*others}
    for method, route in others:
        answer = ann.call(method, filled(route, study, lavage, 1))
        assert answer.status == 403, (method, route)
        assert method == "HEAD" or answer.json == {"error": "a reader has only their own readings"}
    assert lab.admin.call("GET", f"/api/jobs/{lavage.id}/result").status == 200


def test_a_readers_own_routes_give_nothing_away(lab, lavage, study, routes, cytospin):
    ann, result = Api(lab.server, lab.token("ann")), lavage.result
    secrets = [
        *("balf", ".tif", "ACC-7391", lavage.id, result["slide"]["sha256"], str(lab.server.data)),
        *(f"{result['scores']['ths']}"[:5], "model", '"bo"', "seed"),
        *("bosmark", "222.75", "annsmark", "111.25", "thinks so"),
    ]
    served = set()
    for method, route in routes:
        for number in (1, 2, 3) if route.startswith(READERS_OWN) and method != "DELETE" else ():
            answer = ann.call(method, filled(route, study, lavage, number))
            is_picture = answer.headers["Content-Type"] == "image/jpeg"
            received = str(answer.headers) + ("" if is_picture else answer.body.decode())
            assert not [each for each in secrets if each in received], (route, received)
            if answer.status == 200 and method == "GET":
                served.add((route.rpartition("/")[2], number if "{round}" in route else None))
    own = {("session", None), ("readings", None), ("{study}", None)}
    assert served == own | {("{position}", 2), ("{row}.jpg", 2)}

    reader = study.reader("ann")
    reader.round = 2
    # Any further key must be thought about here.
    assert reader.get("cases/0").json | {"region_path": ""} == {
        "image": {"width_px": 1300, "height_px": 1200, "mpp": 1},
        "tile_px": 512,
        "region_path": "",
        "fields": [],
        "fields_done": 0,
        "marks": [],
        "answer": None,
    }
    tile = Image.open(io.BytesIO(reader.get("cases/0/tiles/0/1/1.jpg").body))
    assert [name for name, _ in tile.applist] == ["APP0"]
    plain = tifffile.imread(cytospin[0])[512:1024, 512:1024]
    assert np.abs(np.asarray(tile, float) - plain).mean() < 3


def test_every_grpc_call_refuses_a_reader(lab):
    methods = [
        f"/{service.full_name}/{method.name}"
        for module in (scoring_pb2, health_pb2, reflection_pb2)
        for service in module.DESCRIPTOR.services_by_name.values()
        for method in service.methods
    ]
    assert len(methods) > 10
    headers = [("authorization", f"Bearer {lab.token('ann')}")]
    with grpc.insecure_channel(lab.server.address, NO_PROXY) as channel:
        for method in methods:
            replies = channel.stream_stream(method)(iter([b""]), metadata=headers, timeout=60)
            assert code_of(list, replies) == "PERMISSION_DENIED", method


def test_only_its_readers_read_a_study_and_only_an_admin_runs_it(lab, lavage, study, routes):
    stranger, reviewer = lab.token("stranger"), lab.token("rita", "reviewer")
    assert Api(lab.server, stranger).get("readings") == {"studies": []}
    for method, route in routes:
        path = filled(route, study, lavage, 1)
        if route.startswith("/api/readings/"):
            assert Api(lab.server, stranger).call(method, path).status == 404, route
        if route.startswith(("/api/readings", "/api/stud")):
            assert Api(lab.server, reviewer).call(method, path).status == 403, route
    assert lab.attempt("macrophages", "--jobs", lavage.id, readers=["ann", "rita"]) == 2


@pytest.mark.parametrize(("first", "second"), [("reader", "reviewer"), ("reviewer", "reader")])
def test_a_name_never_changes_to_or_from_a_readers(lab, first, second, capsys):
    lab.token(name := f"once a {first}", first)
    data = "--data", lab.server.data
    assert run("token", "revoke", name, *data) == 0
    assert run("token", "add", name, "--role", second, *data) == 2
    assert f"has had the role {first}" in capsys.readouterr().err
    assert run("token", "add", name, "--role", first, *data) == 0


def test_only_an_assisted_round_has_the_overlay(lab, lavage):
    rounds = "--rounds", "blind,assisted", "--washout-days", 0
    ann = lab.create("macrophages", "--jobs", lavage.id, *rounds).reader("ann")
    assert ann.get(f"cases/0/overlay?{VIEW}").status == 403
    ann.read_all(evaluable=False)
    answer = ann.get(f"cases/0/overlay?{VIEW}")
    (part,) = answer.json["parts"]
    assert part["objects"] == lavage.get(f"/overlay?{VIEW}")["objects"]
    assert len(part["objects"]["x"]) == lavage.result["scores"]["count"] > 0
    assert not re.search(rb"balf|ACC-7391", answer.body)


def test_the_washout_keeps_both_rounds_shut(lab, crop):
    ann = lab.create("stils", crop(), "--rounds", 2).reader("ann")
    ann.read_all(values={"stils_percent": 5})
    standing = ann.api.get(f"readings/{ann.study.id}")
    assert (standing["state"], standing["round"], standing["answered"]) == ("washout", 2, [False])
    made = lab.admin.get(f"studies/{ann.study.id}")["created"]
    assert standing["opens"] - made == pytest.approx(14 * 86400, abs=300)
    for ann.round in (1, 2):
        assert ann.get("cases/0").status == ann.get("cases/0/tiles/0/0/0.jpg").status == 409


def test_a_damaged_slide_is_not_named_to_a_reader(lab, crop):
    study = lab.create("stils", crop("Jane Doe.tif"))
    (copy,) = (lab.server.data / "readings" / study.id).rglob("*.tif")
    copy.write_bytes(copy.read_bytes()[:900])
    answer = study.reader("ann").get("cases/0/tiles/0/0/0.jpg")
    assert (answer.status, answer.json) == (422, {"error": "this part of the case cannot be read"})
