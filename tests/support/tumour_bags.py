"""Slides that are mosaics of real tiles from BCSS, labelled only by whether they hold tumour.

Each patient gives both kinds from one image, so neither the patient nor the source tells the label.
"""

import csv
import json
from collections import defaultdict

import numpy as np
from PIL import Image

from support.inputs import write_tiff

TILE_UM = 112
MPP = 0.5
TILE_PX = round(TILE_UM / MPP)
ROWS, COLUMNS = 4, 4
BAGS_OF_EACH_KIND = 4
TUMOUR_TILES = (1, 2, 3, 4)
# A tumour tile is mostly outlined as tumour, and another tile not at all.
LEAST_TUMOUR_SHARE = 0.6
LEAST_LABELLED_SHARE = 0.95
LEAST_TILES = 5
STEP_UM = 16


def write_bags(data, folder):
    """Writes `learning.csv` and `held_out.csv`. Returns where each slide's tumour tiles lie."""
    regions = [
        (data / "stils" / name, row)
        for name in ("bcss", "bcss_more")
        for row in csv.DictReader((data / "stils" / name / "index.csv").open())
    ]
    # An unnamed patient of one set could be a patient of the other, so none of those is held out.
    named = sorted(r["group"] for s, r in regions if s.name == "bcss" and r["group"][:4] == "TCGA")
    random, sheets, tumour_at = np.random.default_rng(0), defaultdict(list), {}
    for source, row in regions:
        tumour, others = _tiles(source, row, random)
        if min(len(tumour), len(others)) < LEAST_TILES:
            continue
        for index in range(2 * BAGS_OF_EACH_KIND):
            count = TUMOUR_TILES[index // 2] * (index % 2)
            places = random.permutation(ROWS * COLUMNS) < count
            drawn = _drawn(tumour, count, random), _drawn(others, len(places) - count, random)
            tiles = np.array([drawn[not is_tumour].pop() for is_tumour in places])
            mosaic = np.vstack([np.hstack(line) for line in np.split(tiles, ROWS)])
            name = f"{row['group']}-{index}"
            write_tiff(folder / f"{name}.tif", mosaic, MPP)
            tumour_at[name] = places.reshape(ROWS, COLUMNS).tolist()
            sheet = "held_out" if row["group"] in named[1::2] else "learning"
            sheets[sheet].append([f"{name}.tif", row["group"], "yes" if count else "no"])
    for sheet, rows in sheets.items():
        with (folder / f"{sheet}.csv").open("w", newline="") as file:
            csv.writer(file).writerows([["slide", "patient", "tumour"], *rows])
    (folder / "tumour_at.json").write_text(json.dumps(tumour_at))
    return tumour_at


def _tiles(source, row, random):
    """A region's tiles of tumour and of none. No two of a kind share over a quarter."""
    mpp, image = float(row["mpp"]), Image.open(source / row["image"])
    labels = np.asarray(Image.open(source / "labels" / f"{row['id']}.png"))
    side, step, kinds = round(TILE_UM / mpp), round(STEP_UM / mpp), ([], [])
    corners = np.mgrid[: image.height - side : step, : image.width - side : step].reshape(2, -1).T
    for top, left in random.permutation(corners):
        own = labels[top : top + side, left : left + side]
        share = (own == 1).mean()
        if (own > 0).mean() >= LEAST_LABELLED_SHARE and not 0 < share < LEAST_TUMOUR_SHARE:
            kind = kinds[int(share == 0)]
            shared = np.clip(side - np.abs(np.reshape(kind, (-1, 2)) - (top, left)), 0, None).prod(
                1
            )
            if (shared <= side**2 / 4).all():
                kind.append((top, left))

    def tile(top, left):
        box = left, top, left + TILE_UM / mpp, top + TILE_UM / mpp
        return np.asarray(image.resize((TILE_PX, TILE_PX), Image.Resampling.BICUBIC, box))

    return [[tile(*corner) for corner in kind] for kind in kinds]


def _drawn(tiles, count, random):
    """Tiles in any of their eight turns. One comes twice only if there are too few."""
    chosen = np.resize(random.permutation(len(tiles)), count)
    return [np.rot90(tiles[i][:: random.choice([1, -1])], random.integers(4)) for i in chosen]
