"""What each set's labels say about tissue, as codes with a likelihood for each class."""

import cv2
import numpy as np
from scipy.spatial import KDTree

from recipes.cells import labels as cell_labels
from recipes.datasets import Sample
from slidemeter.slides import Pixels

CLASSES = "tumour", "stroma", "necrosis", "other"
# For each code: its weight in the loss, then its likelihood by class.
CODES = {
    "unknown": (0.0, (1.0, 1.0, 1.0, 1.0)),
    "tumour": (1.0, (1.0, 0.0, 0.0, 0.0)),
    "stroma": (1.0, (0.0, 1.0, 0.0, 0.0)),
    "necrosis": (1.0, (0.0, 0.0, 1.0, 0.0)),
    "other": (1.0, (0.0, 0.0, 0.0, 1.0)),
    "not tumour": (1.0, (0.0, 1.0, 1.0, 1.0)),
    "epithelium": (1.0, (1.0, 0.0, 0.0, 0.15)),
    "no epithelium": (0.7, (0.0, 1.0, 0.3, 0.3)),
    "clear": (0.5, (0.0, 0.1, 0.0, 1.0)),
}
WEIGHTS, LIKELIHOODS = zip(*CODES.values(), strict=True)
_CODE = {name: index for index, name in enumerate(CODES)}
# By a mask's value. Infiltrated stroma is stroma.
_CODE_OF_REGION = {
    1: "tumour",
    2: "stroma",
    3: "stroma",
    4: "necrosis",
    5: "other",
    6: "not tumour",
    7: "not tumour",
}
_CODE_OF_CELL = {
    "tumour": "tumour",
    "epithelial": "epithelium",
    "other": "not tumour",
    "unknown": "unknown",
}
CELL_REACH_UM = 9.0
# A lone lymphocyte among tumour cells lies in tumour, so a place's nearest cells vote.
VOTERS = 4
VOTE_SIGMA_UM = 5.0
CODE_UM = 2.0
CLEAR_LEVEL = 222
CLEAR_UM = 24


def tissue_codes(sample: Sample) -> tuple[Pixels, float]:
    """Each place's index in `CODES`, and the size of a place in µm."""
    if sample.source in cell_labels.REGION_SETS:
        codes = [_CODE[_CODE_OF_REGION.get(value, "unknown")] for value in range(256)]
        return np.array(codes, np.uint8)[sample.labels], sample.mpp
    if len(sample.dots) >= VOTERS:
        return _from_dots(sample), CODE_UM
    is_lymphoid = sample.patient in cell_labels.LYMPHOID_ORGANS
    return np.full((1, 1), _CODE["not tumour" if is_lymphoid else "unknown"], np.uint8), 1000.0


def _from_dots(sample: Sample) -> Pixels:
    """Near cells, their compartment. Far from any, stroma, or fat and glass where it is clear."""
    shrunk = sample.mpp / CODE_UM
    green = cv2.resize(sample.rgb[..., 1], None, fx=shrunk, fy=shrunk, interpolation=cv2.INTER_AREA)
    places_um = (np.indices(green.shape)[::-1].transpose(1, 2, 0) + 0.5) * CODE_UM
    distances_um, nearest = KDTree(sample.dots * sample.mpp).query(places_um, VOTERS)
    names = [list(cell_labels.CODES)[code] for code in cell_labels.dot_codes(sample)]
    own = np.array([_CODE[_CODE_OF_CELL.get(name, "no epithelium")] for name in names])
    votes = np.exp(-0.5 * (distances_um**2 - distances_um[..., :1] ** 2) / VOTE_SIGMA_UM**2)
    codes = (np.eye(len(CODES))[own[nearest]] * votes[..., None]).sum(2).argmax(2)
    distance_um = distances_um[..., 0]
    codes[(distance_um > CELL_REACH_UM) & (codes != _CODE["no epithelium"])] = _CODE["unknown"]
    codes[distance_um > 2 * CELL_REACH_UM] = _CODE["no epithelium"]
    square = np.ones((round(CLEAR_UM / CODE_UM),) * 2, np.uint8)
    is_clear = cv2.morphologyEx((green > CLEAR_LEVEL).view(np.uint8), cv2.MORPH_OPEN, square) > 0
    codes[is_clear & (distance_um > CELL_REACH_UM)] = _CODE["clear"]
    return np.asarray(codes, np.uint8)
