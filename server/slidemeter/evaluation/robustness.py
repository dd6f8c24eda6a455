"""How far a score moves when the same tissue is scanned or stained a little differently."""

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image, ImageFilter

from slidemeter.assays.registry import ASSAYS
from slidemeter.errors import ScaleError
from slidemeter.evaluation.judging import Figures
from slidemeter.evaluation.labelled import LabelledImage
from slidemeter.pipeline.scorer import Scorer
from slidemeter.pipeline.settings import Settings
from slidemeter.preparation.stain import H_AND_E, H_AND_E_DENSITIES

STAIN_SHIFT = 0.2
BLUR_UM = 0.75
# From an image and its µm/px, each saves a changed image and returns how much its pixels grew.
Change = Callable[[Image.Image, float, Path], int]


def _halved(image: Image.Image, mpp: float, path: Path) -> int:
    image.reduce(2).save(path, "PNG", compress_level=1)
    return 2


def _compressed(image: Image.Image, mpp: float, path: Path) -> int:
    image.save(path, "JPEG", quality=70)
    return 1


def _blurred(image: Image.Image, mpp: float, path: Path) -> int:
    image.filter(ImageFilter.GaussianBlur(BLUR_UM / mpp)).save(path, "PNG", compress_level=1)
    return 1


def _restained(sign: int) -> Change:
    def change(image: Image.Image, mpp: float, path: Path) -> int:
        strengths = np.diag([1 + sign * STAIN_SHIFT, 1 - sign * STAIN_SHIFT, 1])
        mix = np.linalg.inv(H_AND_E_DENSITIES) @ strengths @ H_AND_E_DENSITIES
        density = -np.log((np.asarray(image, np.float32) + 1) / 256) @ mix.astype(np.float32)
        rgb = np.clip(256 * np.exp(-density) - 0.5, 0, 255).astype(np.uint8)
        Image.fromarray(rgb).save(path, "PNG", compress_level=1)
        return 1

    return change


def median_changes(images: Sequence[LabelledImage], settings: Settings) -> Figures:
    """By kind of change, the median over images of how far the main score moves, in percent."""
    assay = ASSAYS[settings.assay]
    changes: dict[str, Change] = {
        "half_resolution": _halved,
        "jpeg_quality_70": _compressed,
        "blur": _blurred,
    }
    if assay.stain == H_AND_E:
        changes |= {"more_haematoxylin": _restained(1), "more_eosin": _restained(-1)}

    def main_score(path: Path, mpp: float) -> float | None:
        try:
            with Scorer(replace(settings, mpp=mpp)) as scorer:
                score: float | None = scorer.score([path]).scores[assay.quantities[0].key]
                return score
        except ScaleError:  # too coarse once it is halved
            return None

    moves: dict[str, list[float]] = {name: [] for name in changes}
    with tempfile.TemporaryDirectory(prefix="slidemeter-") as folder:
        for image in images:
            before, path = main_score(image.image_path, image.mpp), Path(folder, "changed")
            picture = Image.fromarray(image.read_rgb())
            for name, change in changes.items():
                after = main_score(path, image.mpp * change(picture, image.mpp, path))
                if before and after is not None:
                    moves[name].append(100 * abs(after / before - 1))
    return {name: float(np.median(each)) if each else None for name, each in moves.items()}
