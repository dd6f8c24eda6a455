"""docs/api.md is what the docstrings say, and they leave nothing out."""

import re
import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

writer = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "docs/write_api.py")))


def test_the_page_is_current():
    assert writer.PAGE.read_text("utf-8") == writer.page(), "run `make docs`"


@pytest.mark.parametrize("package", writer.PACKAGES)
def test_every_name_and_parameter_is_described(package):
    missing = []
    for name, value in writer.public_names(package):
        if not value.__doc__ or value.__doc__.startswith(f"{name}("):
            missing.append(name)
        quoted = " ".join(re.findall(r"`(.*?)`", value.__doc__ or ""))
        for parameter in writer.parameters_of(value) or ():
            if not re.search(rf"\b{parameter.name}\b", quoted):
                missing.append(f"{name}({parameter.name})")
    assert not missing, f"name these in their docstrings: {', '.join(missing)}"
