"""Runs the commands of docs/tutorial.md as they are printed, but on ports that the system picks."""

import json
import os
import re
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

import slidemeter

TUTORIAL = Path(__file__).parents[2] / "docs/tutorial.md"
ADDRESSES = {"grpc": "127.0.0.1:50051", "http": "127.0.0.1:8080"}
INTERPRETERS = {"sh": ["bash", "-euo", "pipefail", "-c"], "python": [sys.executable, "-c"]}


def follow(page, folder):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    options = {"cwd": folder, "env": os.environ | {"PATH": path, "no_proxy": "*"}, "text": True}
    listening = dict.fromkeys(ADDRESSES, "127.0.0.1:0")
    with ExitStack() as stack:
        for language, code in re.findall(r"^```(\w*)\n(.*?)^```", page, re.MULTILINE | re.DOTALL):
            # No call may fall back on a default address, where a real server could be.
            assert code.count("slidemeter-client ") == code.count(f"--server {ADDRESSES['grpc']}")
            for name, address in ADDRESSES.items():
                code = code.replace(address, listening[name])
            if code.startswith("slidemeter serve"):
                server = subprocess.Popen(code.split(), stdout=subprocess.PIPE, **options)
                stack.enter_context(server)
                stack.callback(server.kill)
                listening = dict(re.findall(r"(\w+)=(\S+)", server.stdout.readline()))
            else:
                subprocess.run([*INTERPRETERS[language], code], check=True, **options)


def test_the_tutorial_leads_to_a_signed_result_and_a_study(tmp_path):
    follow(page := TUTORIAL.read_text(), tmp_path)

    named = re.findall(r"`((?:results|study)/[\w./-]+)`", page)
    assert named
    assert [name for name in named if not (tmp_path / name).exists()] == []
    assert slidemeter.load_result(tmp_path / "fetched/dog-5").status == "scored"
    signed = json.loads((tmp_path / "signed.json").read_text())
    assert (signed["review"]["state"], signed["review"]["reviewer"]) == ("signed", "pathologist-1")
    marked = slidemeter.load_result(tmp_path / "tumours/dog-5")
    assert signed["scores"] == pytest.approx(marked.scores)
    assert all(threshold["call"] for threshold in signed["cutoffs"]["thresholds"])
    (accuracy,) = json.loads((tmp_path / "study/accuracy.json").read_text())["comparisons"]
    assert accuracy["cases"] == 5
    assert accuracy["pearson"]["value"] > 0.9
