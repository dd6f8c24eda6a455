import json
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from skimage.transform import downscale_local_mean

import slidemeter
from slidemeter.preparation.coarse_map import ClassMap
from support.inputs import names_in, rectangle, run, write_features, write_tiff


@pytest.fixture(scope="module")
def half_glass(drawn, tmp_path_factory):
    """2,048 by 600 px at 0.25 µm/px, with tissue in its left 640."""
    rgb = drawn.rgb[:600, :2048].copy()
    rgb[:, 640:] = 243
    return write_tiff(tmp_path_factory.mktemp("slide") / "half.tif", rgb), rgb


def tiled(path, out, *options, name="half"):
    assert run("tiles", path, "--out", out, "--tile-px", 64, *options) == 0
    return pd.read_csv(out / name / "index.csv")


def picture(folder, name):
    return np.asarray(Image.open(folder / name))


def test_the_grid_holds_the_tissue_at_the_chosen_scale(half_glass, tmp_path):
    path, rgb = half_glass
    index = tiled(path, tmp_path)
    assert list(zip(index.y, index.x, strict=True)) == [
        (y, x) for y in range(0, 512, 128) for x in range(0, 640, 128)
    ]
    assert {*index.width_px, *index.height_px} == {128}
    for tile in index.itertuples():
        wanted = downscale_local_mean(rgb[tile.y :, tile.x :][:128, :128], (2, 2, 1))
        assert np.abs(picture(tmp_path / "half", tile.image) - wanted).max() <= 1
        assert picture(tmp_path / "half", tile.mask).mean() == pytest.approx(tile.tissue_share)
    origin = json.loads((tmp_path / "half/tiles.json").read_text())
    assert (origin["format"], origin["tile_count"], origin["slide"]["mpp"]) == (1, 20, 0.25)


def test_tiles_overlap_and_their_masks_show_the_glass(half_glass, tmp_path):
    index = tiled(half_glass[0], tmp_path, "--overlap", 32)
    assert sorted({*index.x}) == list(range(0, 577, 64))
    last = picture(tmp_path / "half", "masks/576_0.png")
    assert last[:, :32].all()
    assert not last[:, 32:].any()
    assert tiled(half_glass[0], tmp_path / "b", "--overlap", 32, "--tissue-share", 1).x.max() == 512


def test_random_tiles_follow_the_seed_alone(half_glass, tmp_path):
    first, again, other = (
        tiled(half_glass[0], tmp_path / str(i), "--random", 60, "--seed", seed, "--threads", i + 1)
        for i, seed in enumerate([1, 1, 2])
    )
    assert first.equals(again)
    assert not first.equals(other)
    assert len({*first.image}) == 60
    assert first.x.between(0, 600).all()
    assert first.y.between(0, 600 - 128).all()
    assert min(np.ptp(first.x), np.ptp(first.y)) > 400


def test_masks_have_the_classes_of_a_sheets_regions(half_glass, tmp_path):
    stroma = rectangle(0, 0, 256, 128, classification={"name": "Stroma"})
    tumour = rectangle(20, 40, 60, 100, classification={"name": "Tumor"})
    for name, features in (("a", [tumour, stroma]), ("b", [stroma])):
        (tmp_path / name).mkdir()
        shutil.copy(half_glass[0], tmp_path / name)
        write_features(tmp_path / f"{name}.geojson", *features)
    (sheet := tmp_path / "sheet.csv").write_text(
        "slide,roi\na/half.tif,a.geojson\nb/half.tif,b.geojson\n"
    )
    options = "--roi-classes", "tumour,stroma", "--tile-px", 64
    assert run("tiles", "--sheet", sheet, "--out", tmp_path / "out", *options) == 0
    assert names_in(tmp_path / "out/a-half/masks") == ["0_0.png", "128_0.png"]
    wanted = np.full((64, 64), 3)
    assert (picture(tmp_path, "out/b-half/masks/0_0.png") == wanted).all()
    wanted[20:50, 10:30] = 2
    assert (picture(tmp_path, "out/a-half/masks/0_0.png") == wanted).all()


def test_an_empty_space_within_the_tissue_gives_no_tile(drawn, tmp_path):
    rgb = drawn.rgb[:1024, :1024].copy()
    rgb[256:768, 256:768] = 243
    index = tiled(write_tiff(tmp_path / "half.tif", rgb), tmp_path)
    assert len(index) == 64 - 16
    assert not (index.x.between(256, 640) & index.y.between(256, 640)).any()


def test_no_tile_touches_an_artefact(drawn, tmp_path):
    rgb = drawn.rgb.copy()
    rgb[900:1200] = rgb[900:1200] * (0.1, 0.45, 0.25)
    path = write_tiff(tmp_path / "half.tif", rgb)
    flaws = ClassMap.load(slidemeter.score(path, out=tmp_path / "r").folder / "maps/quality.png")
    flawed = np.kron(flaws.cells > 0, np.ones((32, 32), bool))
    assert flawed[950:1150].mean() > 0.9

    def touching(index):
        return sum(flawed[tile.y :, tile.x :][:128, :128].any() for tile in index.itertuples())

    assert touching(tiled(path, tmp_path / "grid")) == 0
    assert touching(tiled(path, tmp_path / "random", "--random", 100)) == 0
    assert touching(tiled(path, tmp_path / "all", "--no-quality")) > 30


def test_a_rerun_skips_and_nothing_is_replaced(half_glass, crop, tmp_path, capsys):
    path = shutil.copy(half_glass[0], tmp_path)
    index = tiled(path, tmp_path / "out")
    tiled(shutil.copy(half_glass[0], tmp_path), tmp_path / "out")
    assert "unchanged, and skipped" in capsys.readouterr().err
    assert run("tiles", path, "--out", tmp_path / "out") == 1
    assert "made with other options" in capsys.readouterr().err
    assert run("tiles", crop("half.tif"), "--out", tmp_path / "out", "--tile-px", 64) == 1
    assert "made with another slide" in capsys.readouterr().err
    assert pd.read_csv(tmp_path / "out/half/index.csv").equals(index)
    (tmp_path / "mine/half").mkdir(parents=True)
    assert run("tiles", path, "--out", tmp_path / "mine") == 1
    assert "is in the way" in capsys.readouterr().err


def test_a_slide_that_fails_leaves_nothing_and_spoils_no_other(half_glass, tmp_path, capsys):
    path, rgb = half_glass
    (tmp_path / "cut.tif").write_bytes(path.read_bytes()[:500_000])
    write_tiff(tmp_path / "glass.tif", rgb[:, 640:])
    write_tiff(tmp_path / "coarse.tif", rgb, 2.0)
    write_tiff(tmp_path / "unscaled.tif", rgb, None)
    assert run("tiles", tmp_path, path, "--out", tmp_path / "out", "--tile-px", 64) == 1
    assert names_in(tmp_path / "out") == ["half"]
    told = capsys.readouterr().err
    for cause in ("cut.tif: ", "no whole tile of 32 µm", "too coarse", "states no scale"):
        assert cause in told


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--overlap", 256], "--overlap must be from 0 to 224"),
        (["--overlap", 8, "--random", 5], "cannot go with --random"),
        (["--random", 0], "--random must be from 1"),
        (["--tile-mpp", "nan"], "--tile-mpp must be from 0.1 to 16"),
        (["--roi-classes", "a"], "none are given"),
        (["--roi", "absent.geojson"], "--roi absent.geojson"),
        (["--sheet", "a.csv"], "either slides or --sheet"),
    ],
)
def test_a_wrong_call_is_named(half_glass, tmp_path, capsys, options, cause):
    assert run("tiles", half_glass[0], "--out", tmp_path / "out", *options) == 2
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
