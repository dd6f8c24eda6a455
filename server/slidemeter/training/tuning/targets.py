"""For each task, how a labelled image becomes crops with targets, and what the loss is."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor
from torch.nn import functional

from slidemeter.evaluation.labelled import LabelledImage
from slidemeter.evaluation.truth import UNLABELLED, areas_of, cells_of, nuclei_of
from slidemeter.inference.manifest import SHAPE_MPP, Model
from slidemeter.preparation.stain import IRON, staining, white_balance
from slidemeter.preparation.tissue import find_tissue
from slidemeter.slides import Pixels, Scale, open_slide
from slidemeter.training import outlines, points
from slidemeter.training.augment import blurred_for, degrade, posed, restain
from slidemeter.training.fit import Crop

SIDE_PX = 128
Floats = NDArray[np.float64]
Random = np.random.Generator | None


@dataclass(frozen=True)
class Example:
    """One image. Places are (x, y) in µm, and `crop` varies nothing without a generator.

    `anchors` has places where each class is to be seen. `is_known` tells where labels apply.
    """

    size_um: Floats
    anchors: dict[int, Floats]
    crop: Callable[[Floats, Random], Crop]
    is_known: Callable[[Floats], bool]


@dataclass(frozen=True)
class Objective:
    """`false_alarms` says, for each crop, how much the network finds where there is nothing."""

    example: Callable[[LabelledImage, Model, Sequence[str]], Example]
    loss: Callable[[Tensor, Tensor], Tensor]
    false_alarms: Callable[[Tensor, Tensor], Tensor]


def objective_for(model: Model) -> Objective:
    if model.task == "instances":
        return Objective(_nuclei, outlines.outline_loss, _false_nuclei)
    if model.task == "regions":
        return Objective(_areas, _area_loss, lambda *pair: _area_losses(*pair).sum((1, 2)))
    is_graded = model.classes[1] == "grade"
    return Objective(_cells, points.graded_loss if is_graded else points.classed_loss, _false_cells)


def _nuclei(image: LabelledImage, model: Model, classes: Sequence[str]) -> Example:
    """Cores are defined in pixels of the size at which shapes are measured."""
    (labels, known), rgb, mpp = nuclei_of(image, classes), image.read_rgb(), image.mpp
    if not 0.9 < (zoom := mpp / SHAPE_MPP) < 1.1:
        size, mpp = [round(side * zoom) for side in image.shape[::-1]], SHAPE_MPP
        method = cv2.INTER_AREA if zoom < 1 else cv2.INTER_CUBIC
        rgb = np.asarray(cv2.resize(rgb, size, interpolation=method), np.uint8)
        ids = np.where(known, labels, -1 - labels)
        ids = np.asarray(cv2.resize(ids, size, interpolation=cv2.INTER_NEAREST_EXACT), np.int32)
        labels, known = np.where(ids < 0, -1 - ids, ids), ids >= 0
    nuclei = outlines.outlined(rgb, labels, mpp, known)
    present = np.flatnonzero(nuclei.areas_px[1:]) + 1
    kinds = np.setdiff1d(present, nuclei.large), nuclei.large
    return Example(
        np.multiply(labels.shape[::-1], mpp),
        {kind: nuclei.centres[ids] * mpp for kind, ids in enumerate(kinds)},
        lambda place, random: outlines.crop(nuclei, place / mpp, SIDE_PX, model.mpp, random),
        lambda place: _any_near(known, place / mpp, SIDE_PX * model.mpp / mpp / 4),
    )


def _cells(image: LabelledImage, model: Model, classes: Sequence[str]) -> Example:
    marked, view = cells_of(image, model, classes), _View(image, model)
    known = np.ones(image.shape, bool) if marked.known is None else marked.known
    sigma_px = points.SIGMA_UM[model.classes[1] == "grade"] / model.mpp

    def crop(place: Floats, random: Random) -> Crop:
        rgb, pose = view.at(place, random)
        inside = np.asarray(cv2.warpAffine(known.view(np.uint8), pose, (SIDE_PX, SIDE_PX)))
        own, ignored = (points.moved(each - 0.5, pose) for each in (marked.points, marked.ignored))
        targets = points.point_targets(own, marked.values, SIDE_PX, sigma_px, ignored)
        targets[..., 1::2] *= inside[2 :: points.MAP_PX, 2 :: points.MAP_PX, None]
        return rgb, targets

    anchors = {int(v): marked.points[marked.values == v] * image.mpp for v in {*marked.values}}
    return Example(view.size_um, anchors, crop, view.nearness_to(known))


def _areas(image: LabelledImage, model: Model, classes: Sequence[str]) -> Example:
    labels, view, step = areas_of(image, model, classes), _View(image, model), model.map_px

    def crop(place: Floats, random: Random) -> Crop:
        rgb, pose = view.at(place, random)
        how: dict[str, Any] = {"flags": cv2.INTER_NEAREST, "borderValue": UNLABELLED}
        warped = np.asarray(cv2.warpAffine(labels, pose, (SIDE_PX, SIDE_PX), **how))
        return rgb, warped[step // 2 :: step, step // 2 :: step, None]

    spacing = max(round(2 * model.map_um / image.mpp), 1)
    anchors: dict[int, Any] = {
        kind: np.argwhere(labels[::spacing, ::spacing] == kind)[:, ::-1] * (spacing * image.mpp)
        for kind in range(len(model.classes))
    }
    return Example(view.size_um, anchors, crop, view.nearness_to(labels != UNLABELLED))


class _View:
    def __init__(self, image: LabelledImage, model: Model) -> None:
        self._mpp, self._model, rgb = image.mpp, model, image.read_rgb()
        if model.stain == IRON:
            rgb = _white_balanced(image, rgb)
        self._rgb = blurred_for(rgb, image.mpp, model.mpp)
        self.size_um = np.multiply(image.shape[::-1], image.mpp)

    def at(self, place_um: Floats, random: Random) -> tuple[Pixels, Floats]:
        """The pixels, and the map to them. Iron's blue is never varied."""
        pose = posed(self._mpp, place_um / self._mpp, SIDE_PX, self._model.mpp, random)
        size = SIDE_PX, SIDE_PX
        rgb = np.asarray(
            cv2.warpAffine(self._rgb, pose, size, borderMode=cv2.BORDER_REFLECT), np.uint8
        )
        if random is not None:
            rgb = degrade(rgb if self._model.stain == IRON else restain(rgb, random), random)
        return rgb, pose

    def nearness_to(self, known: NDArray[np.bool_]) -> Callable[[Floats], bool]:
        reach_px = SIDE_PX * self._model.mpp / self._mpp / 4
        return lambda place_um: _any_near(known, place_um / self._mpp, reach_px)


def _white_balanced(image: LabelledImage, rgb: Pixels) -> Pixels:
    """As the pipeline does before the network."""
    slide, scale = open_slide(image.image_path), Scale(image.mpp, image.mpp, "")
    with ThreadPoolExecutor(1) as pool:
        tissue = find_tissue(slide, scale, pool, True)
        table = white_balance(staining(slide, scale, tissue.map, pool).glass)
    return np.asarray(Image.fromarray(rgb).point(table)) if table else rgb


def _any_near(known: NDArray[np.bool_], place_px: Floats, reach_px: float) -> bool:
    x, y = (slice(max(int(at - reach_px), 0), int(at + reach_px) + 1) for at in place_px)
    return bool(known[y, x].any())


def _false_nuclei(logits: Tensor, targets: Tensor) -> Tensor:
    is_empty = (targets[:, 0] == 0) & (targets[:, 2] > 0)
    return ((logits[:, 1] > 0) & is_empty).sum((1, 2))


def _false_cells(logits: Tensor, targets: Tensor) -> Tensor:
    return (logits[:, 0].sigmoid() ** 2 * (targets[:, 0] < 0.05) * targets[:, 1]).sum((1, 2))


def _area_losses(logits: Tensor, targets: Tensor) -> Tensor:
    labels = targets[:, 0].long()
    return functional.cross_entropy(logits, labels, ignore_index=UNLABELLED, reduction="none")


def _area_loss(logits: Tensor, targets: Tensor) -> Tensor:
    return _area_losses(logits, targets).sum() / ((targets != UNLABELLED).sum() + 1)
