"""Drawn tissue and cytospins, whose cells are known."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFilter

from slidemeter.slides import Pixels

MPP = 0.25
_SPACING_PX = 56
_GLASS = (243, 243, 245)
_CYTOPLASM = (210, 148, 196)
_OPEN_CHROMATIN = (175, 133, 192)
_MEMBRANE = (120, 80, 145)
_DENSE_CHROMATIN = (70, 35, 110)
_LYMPHOCYTE_RADIUS_PX = 8.5
_RED_NUCLEUS = (232, 180, 205)
_CYTOPLASM_BY_GRADE = (
    (240, 215, 228),
    (205, 208, 226),
    (140, 172, 205),
    (50, 105, 155),
    (12, 28, 58),
)


class DrawnTissue(NamedTuple):
    rgb: Pixels
    labels: NDArray[np.int32]


def draw_tissue(
    width: int, height: int, seed: int = 0, on_glass: bool = False, spread: float = 0.16
) -> DrawnTissue:
    """A tumour of separate oval nuclei, with a few lymphocytes among them.

    The tumour's nuclei vary in size, by `spread` more on the right.
    """
    random = np.random.default_rng(seed)
    picture = Image.new("RGB", (width, height), _GLASS if on_glass else _CYTOPLASM)
    if on_glass:
        box = (0.08 * width, 0.1 * height, 0.92 * width, 0.9 * height)
        ImageDraw.Draw(picture).ellipse(box, fill=_CYTOPLASM)
    section = np.asarray(picture.getchannel("R")) != _GLASS[0]
    labels = _draw_nuclei(picture, section, random, spread)

    def texture(grain_px: int, strength: float) -> NDArray[np.float32]:
        coarse = random.standard_normal((height // grain_px + 1, width // grain_px + 1), np.float32)
        smooth = Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC)
        return np.asarray(np.asarray(smooth) * strength, np.float32)

    shade = np.where(labels > 0, texture(4, 14), texture(10, 7) * section)
    rgb = np.asarray(picture) + shade[..., None]
    image = Image.fromarray(np.clip(rgb, 0, 255).astype(np.uint8))
    return DrawnTissue(np.array(image.filter(ImageFilter.GaussianBlur(1))), labels)


def _draw_nuclei(
    picture: Image.Image, section: NDArray[np.bool_], random: np.random.Generator, spread: float
) -> NDArray[np.int32]:
    """Paint the nuclei on `picture`, and give their labels."""
    height, width = section.shape
    labels = Image.new("I", (width, height))
    label, paint, count = ImageDraw.Draw(labels), ImageDraw.Draw(picture), 0
    circle = np.exp(1j * np.linspace(0, 2 * np.pi, 40, endpoint=False))
    for row in range(_SPACING_PX // 2, height, _SPACING_PX):
        for column in range(_SPACING_PX // 2, width, _SPACING_PX):
            if not section[row, column] or (lot := random.random()) < 0.2:
                continue
            is_lymphocyte = lot > 0.9
            radius = np.clip(13 * random.lognormal(0, 0.06 + spread * column / width), 9, 20)
            radius = _LYMPHOCYTE_RADIUS_PX if is_lymphocyte else radius
            stretch = random.uniform(1, 1.2)
            room = _SPACING_PX / 2 - 3 - radius * stretch
            oval = radius * (circle.real * stretch + 1j * circle.imag / stretch)
            centre = complex(column, row) + complex(*random.uniform(-room, room, 2))
            outline = centre + oval * np.exp(1j * random.uniform(0, np.pi))
            count += 1
            corners = [(point.real, point.imag) for point in outline]
            label.polygon(corners, fill=count)
            if is_lymphocyte:
                paint.polygon(corners, fill=_DENSE_CHROMATIN)
            else:
                inner = centre + (outline - centre) * (1 - 2 / radius)
                paint.polygon(corners, fill=_MEMBRANE)
                paint.polygon([(point.real, point.imag) for point in inner], fill=_OPEN_CHROMATIN)
                paint.circle((centre.real + 2, centre.imag - 1), radius / 5, _DENSE_CHROMATIN)
    return np.array(labels, np.int32)


def draw_cytospin(width: int, height: int) -> tuple[Pixels, NDArray[np.float64], NDArray[np.int64]]:
    """At 1 µm/px: round cells on glass, with their (x, y) and how blue each is, from 0 to 4."""
    random, image = np.random.default_rng(0), Image.new("RGB", (width, height), _GLASS)
    points = np.mgrid[30 : width - 20 : 56, 30 : height - 20 : 56].reshape(2, -1).T.astype(float)
    points += random.uniform(-9, 9, points.shape)
    grades = random.choice(5, len(points), p=[0.4, 0.3, 0.15, 0.1, 0.05])
    draw = ImageDraw.Draw(image)
    for (x, y), grade in zip(points.tolist(), grades, strict=True):
        draw.circle((x, y), random.uniform(8, 11), _CYTOPLASM_BY_GRADE[grade])
        draw.circle((x + 3, y - 2), 3.5, _RED_NUCLEUS if grade < 3 else _CYTOPLASM_BY_GRADE[grade])
    rgb = np.asarray(image.filter(ImageFilter.GaussianBlur(0.8)), np.float32)
    noise = random.standard_normal((height, width, 1), np.float32)
    grain = noise * np.minimum(243 - rgb[..., 1:2], 40) / 6
    return np.clip(rgb + grain, 0, 255).astype(np.uint8), points, grades
