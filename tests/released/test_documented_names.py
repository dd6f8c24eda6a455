"""Every command, option and Python name that the user docs of release 31d4625 show still exists."""

import inspect
import re
import tomllib
from pathlib import Path
from pkgutil import resolve_name

import pytest

import slidemeter
import slidemeter.cli
import slidemeter_client.cli
from slidemeter.assays.registry import ASSAYS, options_of
from slidemeter_client import Client, RefusedError

DOCUMENTED = tomllib.loads(Path(__file__).with_name("documented.toml").read_text())
PROGRAMS = {"slidemeter": slidemeter.cli.main, "slidemeter-client": slidemeter_client.cli.main}
TARGETS = """
demo test test-integration test-cuda test-long gpu-check lint proto triton bench model lock
"""


@pytest.mark.parametrize(("command", "options"), DOCUMENTED["commands"].items())
def test_a_command_has_its_options(command, options, capsys):
    program, *words = command.split()
    with pytest.raises(SystemExit) as ending:
        PROGRAMS[program]([*words, "--help"])
    assert ending.value.code == 0
    offered = re.findall(r"^  (?:-\w, )?(--[\w-]+)", capsys.readouterr().out, re.MULTILINE)
    assert {*options.split()} - {*offered} == set()


@pytest.mark.parametrize(("name", "parameters"), DOCUMENTED["functions"].items())
def test_a_function_takes_the_same_calls(name, parameters):
    """It may gain optional parameters, but none before those that go by position."""
    earlier, now = parameters.split(), inspect.signature(resolve_name(name)).parameters
    if name == "slidemeter.score":  # which takes each assay's options as further keywords
        options = {option.name for assay in ASSAYS for option in options_of(assay)}
        earlier = [key for key in earlier if key not in options]
    assert {*earlier} - {*now} == set()
    by_position = [key for key in earlier if now[key].kind != inspect.Parameter.KEYWORD_ONLY]
    assert [*now][: len(by_position)] == by_position
    for added in (now[key] for key in {*now} - {*earlier}):
        assert added.default is not added.empty or added.kind == added.VAR_KEYWORD


@pytest.mark.parametrize(("name", "base"), DOCUMENTED["errors"].items())
def test_an_error_is_caught_as_before(name, base):
    assert issubclass(resolve_name(name), resolve_name(base))


def test_objects_have_their_attributes(unpacked):
    result = slidemeter.load_result(unpacked / "scored/marked/section")
    for name in ("status", "scores", "regions", "objects", "document", "folder"):
        assert hasattr(result, name), name
    assert hasattr(Client, "__enter__")
    assert RefusedError("NOT_FOUND", "no such job").code == "NOT_FOUND"


def test_make_has_its_targets():
    makefile = (Path(__file__).parents[2] / "Makefile").read_text()
    assert {*TARGETS.split()} - {*re.findall(r"^([\w-]+):", makefile, re.MULTILINE)} == set()
