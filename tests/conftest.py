import os
from pathlib import Path

import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

ROOT = Path(__file__).parents[1]
DATA = ROOT / os.environ.get("SLIDEMETER_DATA", "../shared/data")


@pytest.fixture(scope="session")
def data():
    """The folder of real data. Tests that ask for it skip where it is absent."""
    if not DATA.is_dir():
        pytest.skip("needs the real data: set SLIDEMETER_DATA")
    return DATA.resolve()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """In CI, with the data present, only a missing GPU excuses a skip."""
    report = yield
    strict = os.environ.get("CI") and DATA.is_dir()
    if report.skipped and strict and not item.get_closest_marker("gpu"):
        report.outcome, report.longrepr = "failed", f"skipped in CI: {report.longrepr}"
    return report
