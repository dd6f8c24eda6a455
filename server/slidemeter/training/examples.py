"""Labelled images as the network learns from them: white-balanced pixels and target maps."""

import random
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from slidemeter.evaluation.labelled import LabelledImage

HELD_OUT_SHARE = 0.12
# A core is a nucleus less a rim: this share of its half-width, within these bounds in pixels.
RIM_SHARE, RIM_BOUNDS_PX = 0.35, (2.0, 6.0)
CONTACT_WINDOW_PX = 9
GLASS_LEVEL = 240


@dataclass(frozen=True)
class Example:
    """`targets` is (height, width, 3), 0 or 255: foreground, core, and where two nuclei meet."""

    rgb: NDArray[np.uint8]
    targets: NDArray[np.uint8]
    mpp: float


def split_by_group(
    images: Sequence[LabelledImage], share: float = HELD_OUT_SHARE
) -> tuple[list[LabelledImage], list[LabelledImage]]:
    """Return the training and the held-out images. The split depends on the group names alone."""
    groups = sorted({image.group for image in images})
    held_out = set(random.Random(0).sample(groups, int(np.ceil(share * len(groups)))))
    return (
        [image for image in images if image.group not in held_out],
        [image for image in images if image.group in held_out],
    )


def load_examples(images: Sequence[LabelledImage]) -> list[Example]:
    examples = []
    for group in sorted({image.group for image in images}):
        members = [image for image in images if image.group == group]
        balanced = white_balance([image.read_rgb() for image in members])
        examples += [
            Example(rgb, target_maps(image.read_labels()), image.mpp)
            for image, rgb in zip(members, balanced, strict=True)
        ]
    return examples


def white_balance(images: Sequence[NDArray[np.uint8]]) -> list[NDArray[np.uint8]]:
    """Brighten one slide's images together, as camera images are far darker than scans."""
    sample = np.concatenate([image[::4, ::4].reshape(-1, 3) for image in images])
    gain = np.maximum(GLASS_LEVEL / np.percentile(sample, 99.7, axis=0), 1)
    return [np.clip(image * gain, 0, 255).astype(np.uint8) for image in images]


def target_maps(labels: NDArray[np.int32]) -> NDArray[np.uint8]:
    core = np.zeros(labels.shape, bool)
    for label, box in enumerate(ndimage.find_objects(labels), start=1):
        if box is None:
            continue
        around = tuple(slice(max(side.start - 1, 0), side.stop + 1) for side in box)
        depth = ndimage.distance_transform_edt(labels[around] == label)
        rim = np.clip(RIM_SHARE * depth.max(), *RIM_BOUNDS_PX)
        core[around] |= depth > min(rim, 0.7 * depth.max())
    foreground = labels > 0
    highest = ndimage.maximum_filter(labels, CONTACT_WINDOW_PX)
    lowest = ndimage.minimum_filter(
        np.where(foreground, labels, labels.max() + 1), CONTACT_WINDOW_PX
    )
    return np.dstack([foreground, core, highest > lowest]).astype(np.uint8) * np.uint8(255)
