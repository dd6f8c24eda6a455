"""Labelled images for training: which are held out."""

import random
from collections.abc import Sequence

import numpy as np

from slidemeter.evaluation.labelled import LabelledImage


def split_by_group(
    images: Sequence[LabelledImage], share: float
) -> tuple[list[LabelledImage], list[LabelledImage]]:
    """Return the training and the held-out images. The split depends on the group names alone."""
    groups = sorted({image.group for image in images})
    held_out = set(random.Random(0).sample(groups, int(np.ceil(share * len(groups)))))
    return (
        [image for image in images if image.group not in held_out],
        [image for image in images if image.group in held_out],
    )
