"""DCMTK sends a real slide, and python-hl7, hl7apy and fhir.resources take its result."""

import json
import shutil
import subprocess

import pytest
from fhir.resources.R4B.bundle import Bundle

import slidemeter
from support.laboratory import Lis, in_background, observations, validated, web_server
from support.servers import Server, free_port, until

pytestmark = pytest.mark.integration
COUNT = "morphometry.all_tissue.count"


def dcmtk(program, *arguments):
    """pynetdicom installs programs of the same names, so DCMTK is found by one that it lacks."""
    own = shutil.which("dcmodify")
    assert own, "DCMTK is not installed"
    command = [own.removesuffix("dcmodify") + program, *map(str, arguments)]
    subprocess.run(command, check=True, capture_output=True)


def test_a_late_base_level_replaces_the_score_in_the_lis(data, tmp_path):
    slide = shutil.copytree(
        data / "slides/derived/dicom-full", tmp_path / "slide", copy_function=shutil.copyfile
    )
    slide.chmod(0o700)
    base, *coarser = sorted(slide.iterdir())
    dcmtk("dcmodify", "-nb", "-i", "AccessionNumber=S27-100", base, *coarser)
    port, done = free_port(), b'{"resourceType": "Bundle", "type": "transaction-response"}'
    send = "storescu", "-xy", "-R", "-aet", "SCANNER", "-aec", "SLIDEMETER", "127.0.0.1", port
    with (
        in_background(Lis()) as lis,
        web_server(lambda body: (200, done, {})) as fhir,
        Server(
            tmp_path / "server",
            destinations=[lis.destination, {"kind": "fhir", "url": fhir.url}],
            dicom={"listen": f"127.0.0.1:{port}", "callers": ["SCANNER"], "quiet_s": 0.2},
        ),
    ):
        dcmtk(*send, *coarser)
        until(lambda: lis.messages and fhir.requests)
        dcmtk(*send, base)
        until(lambda: len(lis.messages) == len(fhir.requests) == 3)

    first, withdrawal, last = map(validated, lis.messages)
    assert {*lis.seen("OBR.F2")} == {("S27-100",)}
    assert first["OBR.F3"] == withdrawal["OBR.F3"] != last["OBR.F3"]
    assert withdrawal["OBR.F25"] == "X"
    assert observations(last)[COUNT] == (
        str(slidemeter.score(base).scores["count"]),
        "{count}",
        "P",
    )
    bundles = [Bundle.model_validate(json.loads(body)) for _, body in fhir.requests]
    assert [b.entry[0].resource.status for b in bundles[1:]] == ["entered-in-error", "preliminary"]
