"""What each set's labels say about nuclei, as maps for the teachers.

The sets name different classes, so a label is a code, and each code has a likelihood for every one
of the teachers' classes. BRCA-M2C, for one, does not say where its plasma cells went.
"""

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from recipes.datasets import Sample
from slidemeter.slides import Pixels
from slidemeter.training.outlines import outlined

OUTLINED_SETS = "consep", "nuinsseg", "tnbc"
DOTTED_SETS = "brca_m2c", "nucls"
# These are too coarse for outlines. Their regions hint at the class of the cells in them.
REGION_SETS = "bcss", "bcss_more", "wsss4luad"

TEACHER_CLASSES = "tumour", "lymphocyte", "plasma", "stromal", "other"
# For each code: its weight in a teacher's loss, then its likelihood by class. A code of no weight
# is only a hint, which shifts a teacher's answer afterwards.
CODES = {
    "unknown": (0.0, (1.0, 1.0, 1.0, 1.0, 1.0)),
    "tumour": (1.0, (1.0, 0.0, 0.0, 0.0, 0.0)),
    "epithelial": (1.0, (1.0, 0.0, 0.0, 0.0, 0.2)),
    "lymphocyte": (1.0, (0.0, 1.0, 0.3, 0.0, 0.0)),
    "plasma": (1.5, (0.0, 0.3, 1.0, 0.0, 0.0)),
    "lymphocyte or some plasma": (1.0, (0.0, 1.0, 0.6, 0.0, 0.0)),
    "stromal or some plasma": (1.0, (0.0, 0.0, 0.4, 1.0, 0.2)),
    "inflammatory": (1.0, (0.0, 1.0, 1.0, 0.0, 0.1)),
    "stromal": (1.0, (0.0, 0.0, 0.0, 1.0, 0.0)),
    "other": (1.0, (0.0, 0.0, 0.0, 0.0, 1.0)),
    "in lymphoid organ": (0.2, (0.0, 1.0, 1.0, 0.5, 0.2)),
    "in tumour": (0.0, (1.0, 0.2, 0.15, 0.2, 0.2)),
    "in stroma": (0.0, (0.15, 1.0, 1.0, 1.0, 0.5)),
    "in infiltrate": (0.0, (0.08, 1.0, 1.0, 0.4, 0.2)),
    "in necrosis": (0.0, (0.3, 0.1, 0.1, 0.2, 1.0)),
    "in mitotic hotspot": (0.0, (1.0, 0.08, 0.05, 0.1, 0.05)),
}
WEIGHTS, LIKELIHOODS = zip(*CODES.values(), strict=True)
_CODE = {name: index for index, name in enumerate(CODES)}
_CODE_OF_CLASS = {
    "consep": {
        "other": "other",
        "inflammatory": "inflammatory",
        "healthy_epithelial": "other",
        "dysplastic_or_malignant_epithelial": "tumour",
        "fibroblast": "stromal",
        "muscle": "stromal",
        "endothelial": "stromal",
    },
    "brca_m2c": {
        "lymphocyte": "lymphocyte or some plasma",
        "tumour_or_epithelial": "epithelial",
        "stromal": "stromal or some plasma",
    },
    "nucls": {
        "unlabeled": "unknown",
        "apoptotic_body": "other",
        "lymphocyte": "lymphocyte",
        "plasma_cell": "plasma",
        "ductal_epithelium": "other",
        "mitotic_figure": "tumour",
        "tumor": "tumour",
        "fibroblast": "stromal",
        "macrophage": "stromal",
        "vascular_endothelium": "stromal",
    },
}
_CODE_OF_REGION = {1: "in tumour", 2: "in stroma", 3: "in infiltrate", 4: "in necrosis"}
LYMPHOID_ORGANS = "human_spleen", "mouse_spleen", "mouse_thymus"

CENTRE_SIGMA_UM = 1.75
# From a dot: surely nucleus, of the dot's class, and surely no nucleus.
SURE_UM = 1.25
CLASSED_UM = 4.0
FAR_UM = 9.0
# `surroundings` counts in these steps.
SURROUNDINGS_UM = 0.05


def outline_maps(sample: Sample) -> Pixels:
    """Foreground, core and centre, then their weights, then `surroundings`. 255 is 1.

    A weight of 1 stands for three times the usual.
    """
    if sample.labels is not None:
        example = outlined(sample.rgb, sample.labels, sample.mpp)
        foreground, core, contact, _ = np.moveaxis(example.maps / np.float32(255), 2, 0)
        distance_um = _nearest(example.centres[1:][example.areas_px[1:] > 0], sample)[0][..., 0]
        weights = [(1 + 1.5 * contact) / 3] * 2 + [np.full_like(core, 1 / 3)]
        around = surroundings(foreground > 0, core > 0, sample.mpp) / 255
    else:
        distance_um, next_um = np.moveaxis(_nearest(sample.dots, sample, 2)[0], 2, 0)
        foreground = core = distance_um <= SURE_UM
        is_known = foreground | (distance_um > FAR_UM)
        is_between = (next_um - distance_um < 0.7) & (distance_um > 2)
        # NuCLS leaves some nuclei without a label.
        trust = np.where(distance_um > 5, 0.1, 1 / 3) if sample.source == "nucls" else 1 / 3
        weights = [is_known * trust, (is_known | is_between) * trust, trust + 0 * distance_um]
        around = np.zeros_like(distance_um)
    centre = np.exp(-0.5 * (distance_um / CENTRE_SIGMA_UM) ** 2)
    return np.asarray(255 * np.dstack([foreground, core, centre, *weights, around]) + 0.5, np.uint8)


def class_codes(sample: Sample) -> Pixels:
    """Each pixel's index in `CODES`."""
    if sample.source in REGION_SETS:
        codes = [_CODE[_CODE_OF_REGION.get(value, "unknown")] for value in range(256)]
        return np.array(codes, np.uint8)[sample.labels]
    if sample.source not in _CODE_OF_CLASS:
        code = "in lymphoid organ" if sample.patient in LYMPHOID_ORGANS else "unknown"
        code = "in mitotic hotspot" if sample.source == "tumour_crops" else code
        return np.full(sample.rgb.shape[:2], _CODE[code], np.uint8)
    own = np.array([*dot_codes(sample), _CODE["unknown"]], np.uint8)
    distance_um, nearest = _nearest(sample.dots, sample)
    return np.asarray(own[nearest] * (distance_um <= CLASSED_UM))[..., 0]


def dot_codes(sample: Sample) -> list[int]:
    return [_CODE[_CODE_OF_CLASS[sample.source][name]] for name in sample.dot_classes]


def surroundings(foreground: NDArray[np.bool_], core: NDArray[np.bool_], mpp: float) -> Pixels:
    """How far each pixel is from a nucleus, and 255 where two cells would meet."""
    if not (core.any() and foreground.any()):
        return np.full(core.shape, 255, np.uint8)
    _, cells = cv2.distanceTransformWithLabels((~core).view(np.uint8), cv2.DIST_L2, 5)
    distance_px = cv2.distanceTransform((~foreground).view(np.uint8), cv2.DIST_L2, 5)
    width = np.ones((round(0.5 / mpp) + 1,) * 2, np.uint8)
    is_border = cv2.morphologyEx(cells.astype(np.float32), cv2.MORPH_GRADIENT, width) > 0
    steps = np.minimum(distance_px * (mpp / SURROUNDINGS_UM), 255)
    return np.where(is_border & (distance_px * mpp > 0.6), 255, steps).astype(np.uint8)


def _nearest(
    points: NDArray[np.float64], sample: Sample, count: int = 1
) -> tuple[NDArray[np.float32], NDArray[np.intp]]:
    """The distances in µm, up to just past `FAR_UM`, and indices of each pixel's nearest points."""
    pixels = np.indices(sample.rgb.shape[:2])[::-1].transpose(1, 2, 0)
    limit_um = FAR_UM + 2
    distance_px, nearest = KDTree(points).query(
        pixels, range(1, count + 1), distance_upper_bound=limit_um / sample.mpp
    )
    return np.minimum(distance_px * sample.mpp, limit_um).astype(np.float32), nearest
