"""Tiles cover what is wanted once, and how they are cut changes no object."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import ndimage

from slidemeter.inference.manifest_file import load_model
from slidemeter.pipeline import covering, search
from slidemeter.pipeline.scorer import Scorer
from slidemeter.pipeline.settings import Settings
from slidemeter.pipeline.tiling import plan_tiles
from slidemeter.preparation.coarse_map import CoarseMap
from slidemeter.slides import Box
from support.inputs import write_tiff


def work_px(tiles):
    return sum(tile.window.height * tile.window.width for tile in tiles)


@pytest.mark.parametrize("seed", range(12))
def test_cores_hold_every_wanted_pixel_once(seed):
    random = np.random.default_rng(seed)
    mpp, stride = random.choice([0.5, 0.65, 1.0]), int(random.choice([4, 16, 32]))
    grid = SimpleNamespace(mpp=mpp, height=1500 + seed, width=2300 - seed)
    shape = [int(np.ceil(side * mpp / 8)) for side in (grid.height, grid.width)]
    noise = ndimage.gaussian_filter(random.normal(size=shape), 6)
    wanted = CoarseMap(noise > np.quantile(noise, random.uniform(0.3, 0.98)), 8.0)
    model = replace(load_model("nuclei"), mpp=mpp, stride_px=stride, halo_px=32)
    tiles = list(plan_tiles(grid, wanted, model, may_part=True))
    uses = np.zeros((grid.height, grid.width), int)
    for tile in tiles:
        uses[tile.core.within(Box(0, 0, 0, 0))] += 1
        assert not np.any(np.array(tile.core) % stride)
        assert (tile.core.bottom - 1) // model.tile_px == tile.row
    y, x = np.ogrid[: grid.height, : grid.width]
    assert uses.max() == 1
    assert uses[wanted.at((x + 0.5) * mpp, (y + 0.5) * mpp)].all()
    assert work_px(tiles) <= work_px(plan_tiles(grid, wanted, model))


def test_a_slanting_core_takes_less_work_in_parts():
    y, x = np.ogrid[:256, :256]
    wanted, model = CoarseMap(abs(x - y) < 8, 8.0), replace(load_model("nuclei"), tile_px=2048)
    grid = SimpleNamespace(mpp=0.5, height=4096, width=4096)
    whole, parted = (work_px(plan_tiles(grid, wanted, model, each)) for each in (False, True))
    assert parted < 0.6 * whole


def test_parts_and_large_tiles_change_no_object(drawn, tmp_path, monkeypatch):
    y, x = np.ogrid[:2200, :2200]
    rgb = np.where((abs(x - y) < 200)[..., None], drawn.rgb[:2200, :2200], np.uint8(243))
    path, found, counts = write_tiff(tmp_path / "a.tif", rgb), [], []
    monkeypatch.setattr("slidemeter.inference.devices.cpu.MOST_CORES_FOR_LARGE_TILES", np.inf)
    for large_from, call_cost in ((0, np.inf), (1000, 0)):
        monkeypatch.setattr(search, "LARGE_TILES_FROM", large_from)
        monkeypatch.setattr(covering, "CALL_COST_PX", call_cost)
        with Scorer(Settings()) as scorer:
            result = scorer.score([path], progress=lambda done, _: done and counts.append(done))
        found.append(result.objects.drop(columns="id").sort_values(["y", "x"], ignore_index=True))
    assert counts[:2] == [1, 1]
    assert counts[-1] > 4
    assert len(found[0]) > 100
    pd.testing.assert_frame_equal(*found, check_exact=True)
