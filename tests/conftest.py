import os
import signal
from pathlib import Path

import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

ROOT = Path(__file__).parents[1]
DATA = ROOT / os.environ.get("SLIDEMETER_DATA", "../shared/data")
# By marker. Other tests have the limit in pyproject.toml.
TIME_LIMITS_S = {"long": 3600, "cuda": 1800, "integration": 900}


def pytest_configure():
    """A background job starts with SIGINT ignored, and so would all that the tests interrupt."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_modifyitems(items):
    for item in items:
        for marker, seconds in TIME_LIMITS_S.items():
            if item.get_closest_marker(marker) and not item.get_closest_marker("timeout"):
                item.add_marker(pytest.mark.timeout(seconds))


@pytest.fixture(scope="session")
def data():
    """The folder of real data. Tests that ask for it skip where it is absent."""
    if not DATA.is_dir():
        pytest.skip("needs the real data: set SLIDEMETER_DATA")
    return DATA.resolve()


@pytest.fixture(scope="session")
def drawn():
    """Drawn tissue at 0.25 µm/px, with its true labels. Seams cross it both ways."""
    from slidemeter.slides.drawn import draw_tissue

    return draw_tissue(2400, 2200)


@pytest.fixture(scope="session")
def slide(drawn, tmp_path_factory):
    """`drawn` as a lossless tiled TIFF."""
    from support.inputs import write_tiff

    return write_tiff(tmp_path_factory.mktemp("slide") / "drawn.tif", drawn.rgb, tile=(256, 256))


@pytest.fixture(scope="session")
def scored(slide, tmp_path_factory):
    """The result of `slide`, with every export."""
    import slidemeter

    return slidemeter.score(slide, out=tmp_path_factory.mktemp("out"), export="geojson,labels,csv")


@pytest.fixture(scope="session")
def cytospin(tmp_path_factory):
    """A drawn iron-stained cytospin of 1.3 x 1.2 mm at 1 µm/px, with its cells."""
    from slidemeter.slides.drawn import draw_cytospin
    from support.inputs import write_tiff

    rgb, points, grades = draw_cytospin(1300, 1200)
    return write_tiff(tmp_path_factory.mktemp("slide") / "balf.tif", rgb, 1.0), points, grades


@pytest.fixture
def crop(drawn, tmp_path):
    """Write a small part of `drawn`. Each index gives other pixels."""
    from support.inputs import write_tiff

    def write(name="crop.tif", index=0, side=448):
        left = 448 * index
        return write_tiff(tmp_path / name, drawn.rgb[:side, left : left + side])

    return write


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """In CI, with the data present, only a missing GPU excuses a skip. A known miss is no skip."""
    report = yield
    strict = os.environ.get("CI") and DATA.is_dir()
    is_excused = item.get_closest_marker("gpu") or hasattr(report, "wasxfail")
    if report.skipped and strict and not is_excused:
        report.outcome, report.longrepr = "failed", f"skipped in CI: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def large_slide(drawn, tmp_path_factory):
    """Takes some seconds to score."""
    from slidemeter.slides.vips import write_pyramid

    path = tmp_path_factory.mktemp("slide") / "large.tif"
    write_pyramid(drawn.rgb, path, 0.25, (8000, 8000))
    return path
