import json

import h5py
import numpy as np
import pytest

from slidemeter.pipeline import tiler
from support.encoders import FILTERS, SIZE, encoded, tissue, write_encoder
from support.inputs import names_in, run, write_tiff


@pytest.fixture(scope="module")
def section(drawn, tmp_path_factory):
    rgb = tissue(drawn, 5, 7)
    return write_tiff(tmp_path_factory.mktemp("slide") / "a.tif", rgb, 0.5), rgb


def embed(path, encoder, out, *options):
    return run("embed", path, "--encoder", encoder, "--out", out, *options)


def read(path):
    """As CLAM and Trident do."""
    with h5py.File(path, "r") as file:
        return file["features"][:], file["coords"][:], dict(file["coords"].attrs)


@pytest.mark.parametrize(
    ("gives", "options", "count"),
    [
        ("features", [], 35),
        ("tokens", ["--overlap", 32], 9 * 13),
        ("feature_map", ["--random", 25, "--threads", 3], 25),
    ],
)
def test_each_row_is_the_encoders_answer(section, tmp_path, monkeypatch, gives, options, count):
    monkeypatch.setattr(tiler, "TILES_AT_ONCE", 16)
    path, rgb = section
    assert embed(path, write_encoder(tmp_path / "encoder", gives), tmp_path / "out", *options) == 0
    features, coords, _ = read(tmp_path / "out/a.h5")
    assert (features.dtype, features.shape) == (np.float32, (count, SIZE))
    assert (coords.dtype, coords.shape) == (np.int64, (count, 2))
    wanted = [encoded(rgb[y : y + 64, x : x + 64], gives) for x, y in coords]
    assert features == pytest.approx(np.array(wanted), abs=1e-4)


def test_coordinates_are_at_level_0_and_described_as_trident_does(crop, tmp_path):
    assert embed(crop(), write_encoder(tmp_path / "encoder"), tmp_path / "out") == 0
    _, coords, described = read(tmp_path / "out/crop.h5")
    assert coords.tolist() == [[x, y] for y in (0, 128, 256) for x in (0, 128, 256)]
    assert described == {
        "name": "crop",
        "patch_size": 64,
        "patch_size_level0": 128,
        "overlap": 0,
        "level0_magnification": 40,
        "target_magnification": 20,
        "level0_width": 448,
        "level0_height": 448,
    }
    with h5py.File(tmp_path / "out/crop.h5") as file:
        assert json.loads(file.attrs["slidemeter"])["inference"]["model"] == "encoder"


def test_a_rerun_skips_and_another_encoders_features_are_kept(section, tmp_path, capsys):
    encoder, out = write_encoder(tmp_path / "encoder"), tmp_path / "out"
    assert [embed(section[0], encoder, out) for _ in range(2)] == [0, 0]
    assert "unchanged, and skipped" in capsys.readouterr().err
    before = (out / "a.h5").read_bytes()
    other = write_encoder(tmp_path / "other", network={"mean": [0.5] * 3})
    assert embed(section[0], other, out) == 1
    assert "made with another encoder" in capsys.readouterr().err
    assert (out / "a.h5").read_bytes() == before
    (out / "a.h5").write_bytes(before[:1000])
    assert embed(section[0], encoder, out) == 1
    assert "is damaged" in capsys.readouterr().err


def test_another_stain_is_taken_only_if_it_is_stated(cytospin, tmp_path, capsys):
    options = cytospin[0], write_encoder(tmp_path / "e"), tmp_path / "out", "--tile-mpp", 1
    assert embed(*options, "--tissue-share", 0.05) == 1
    assert "wrong stain" in capsys.readouterr().err
    assert embed(*options, "--tissue-share", 0.05, "--stain", "any") == 0


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"embedding_size": 5}, "`embedding_size` does not fit the network, which gives 12"),
        ({"network": {"output": "tokens"}}, "`network.output` does not fit"),
        ({"network": {"output": "logits"}}, "`network.output` is one of: features, tokens"),
        ({"network": {"input_px": 224}}, "`network.input_px` does not fit"),
        ({"mpp": 100}, "`mpp` is 100"),
        ({"filters": FILTERS * np.inf}, "not finite"),
    ],
)
def test_an_encoder_that_is_not_as_described_is_refused(section, tmp_path, capsys, changes, cause):
    (out := tmp_path / "out").mkdir()
    assert embed(section[0], write_encoder(tmp_path / "encoder", **changes), out) == 2
    assert cause in capsys.readouterr().err
    assert names_in(out) == []


def test_nothing_is_fetched_unasked(section, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert run("embed", section[0], "--out", tmp_path / "out") == 2
    assert "give --fetch" in capsys.readouterr().err
    assert names_in(tmp_path) == []
