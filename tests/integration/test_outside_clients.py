import base64
import hashlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import slidemeter
from support.servers import Server

pytestmark = pytest.mark.integration
ROOT = Path(__file__).parents[2]


def test_grpcurl_scores_a_slide_by_reflection(tmp_path, crop):
    program = shutil.which("grpcurl", path=f"{ROOT}/build/tools/bin:{os.environ['PATH']}")
    if not program:
        pytest.skip("needs grpcurl")

    def call(method, **request):
        options = "-plaintext", "-H", f"authorization: Bearer {server.token}", "-d", "@"
        name = method if "/" in method else f"slidemeter.v1.Scoring/{method}"
        command = [program, *options, server.address, name]
        return subprocess.check_output(command, input=json.dumps(request), text=True)

    content = crop().read_bytes()
    with Server(tmp_path / "s") as server:
        assert "SERVING" in call("grpc.health.v1.Health/Check")
        call(
            "StartUpload",
            idempotency_key="a",
            files=[{"path": "a.tif", "size_bytes": len(content)}],
        )
        call("SendChunks", idempotency_key="a", data=base64.b64encode(content).decode())
        job = call("SubmitJob", idempotency_key="a", sha256=[hashlib.sha256(content).hexdigest()])
        assert "JOB_STATE_DONE" in call("WatchJob", job_id=json.loads(job)["job_id"])
        result = json.loads(call("GetResult", job_id=json.loads(job)["job_id"]))
    assert result["scores"]["area_sd_um2"] == slidemeter.score(crop()).scores["area_sd_um2"]


def test_the_client_installs_and_works_alone(tmp_path, crop):
    def call(*command):
        environment = os.environ | {"HOME": str(tmp_path)} if "submit" in command else None
        return subprocess.check_output(command, cwd=tmp_path, text=True, env=environment)

    call(sys.executable, "-m", "venv", "env")
    call("env/bin/pip", "install", "--constraint", ROOT / "requirements/dev.txt", ROOT / "client")
    installed = {line.split()[0].lower() for line in call("env/bin/pip", "list").splitlines()[2:]}
    assert installed - {"pip", "setuptools", "typing_extensions"} == {
        "slidemeter-client",
        "charset-normalizer",
        "python-calamine",
        "grpcio",
        "protobuf",
        "pydicom",
        "tqdm",
    }
    with Server(tmp_path / "s") as server:
        call("env/bin/slidemeter-client", "submit", crop(), "--out", "out", *server.flags)
    assert (tmp_path / "out/crop/report.html").exists()
