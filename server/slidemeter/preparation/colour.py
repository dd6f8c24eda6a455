"""`--colour`: one change of colours for a whole slide, estimated once from its tissue."""

import hashlib
import io
from collections.abc import Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageCms

import slidemeter_kernels as kernels
from slidemeter.errors import InputError, ScaleError, UsageError
from slidemeter.preparation.coarse_map import CoarseMap
from slidemeter.preparation.normalisation import NORMALISATIONS, Change
from slidemeter.preparation.stain import H_AND_E, read_patches, staining
from slidemeter.preparation.tissue import find_tissue
from slidemeter.results.record import Colouring
from slidemeter.slides import Grid, Pixels, Scale, Slide, open_slide, resolve_scale
from slidemeter.slides.profile import icc_profile
from slidemeter.tables import printable

ICC = "icc"
COLOUR_METHODS = (ICC, *NORMALISATIONS)
SAMPLE_MPP = 0.5
PATCH_UM = 128.0
MOST_SAMPLED = 100_000


class Reference(NamedTuple):
    """Pixels of the tissue to which slides are normalised, and how a result names it."""

    sample: Pixels
    record: dict[str, str]


def read_reference(path: Path, methods: Sequence[str]) -> Reference:
    """Sample the `--colour-reference`. An image with no scale is sampled as its pixels are."""
    try:
        slide, scale = open_slide(path), Scale(SAMPLE_MPP, SAMPLE_MPP, "")
        with suppress(ScaleError):
            scale = resolve_scale(slide.stated_scale, None)
        with ThreadPoolExecutor(1) as pool:
            found = find_tissue(slide, scale, pool)
            slide, tissue = found.seen(slide, scale), found.map
            if H_AND_E not in staining(slide, scale, tissue, pool).possible:
                raise InputError("it does not look like H&E")
            sample = _sample(slide, scale, tissue, pool, None)
        if ICC in methods and (profile := icc_profile(slide)):
            sample = _in_srgb(sample, profile)
        for method in {*methods} - {ICC}:
            NORMALISATIONS[method](sample, sample)
    except InputError as error:
        raise UsageError(f"--colour-reference {path}: {error}") from error
    digest = hashlib.sha256(sample.tobytes()).hexdigest()
    return Reference(sample, {"name": printable(path.name), "sample_sha256": digest})


def fit_colouring(
    slide: Slide,
    scale: Scale,
    tissue: CoarseMap,
    methods: Sequence[str],
    reference: Reference | None,
    pool: Executor,
    unusable: CoarseMap | None = None,
) -> tuple[Any, Colouring]:
    """A table for `kernels.recolour`, or None where nothing changes; and the record of it.

    The profile comes first, and a normalisation then works in sRGB.
    """
    colours: Any = kernels.table_colours()
    profile = icc_profile(slide) if ICC in methods else None
    record = Colouring(hashlib.sha256(profile).hexdigest() if profile else None)
    if profile:
        colours = _in_srgb(colours, profile)
    change: Change | None = None
    for method in {*methods} - {ICC}:
        assert reference
        sample = _sample(slide, scale, tissue, pool, unusable)
        sample = _in_srgb(sample, profile) if profile else sample
        change, found = NORMALISATIONS[method](sample, reference.sample)
        colours = change(colours)
        estimates = {name: value.round(5).tolist() for name, value in found.items()}
        record = Colouring(record.icc_sha256, method, reference.record, **estimates)
    return kernels.colour_table(colours) if profile or change else None, record


def _sample(
    slide: Slide, scale: Scale, tissue: CoarseMap, pool: Executor, unusable: CoarseMap | None
) -> Pixels:
    grid = Grid(slide, scale, SAMPLE_MPP)
    patches = read_patches(grid, tissue, PATCH_UM, pool, unusable)
    pixels = np.concatenate([np.empty((0, 3), np.uint8), *(p.reshape(-1, 3) for p in patches)])
    pixels = pixels[:: len(pixels) // MOST_SAMPLED // 2 * 2 + 1]
    return np.asarray(pixels[pixels.any(axis=1)])


def _in_srgb(pixels: Pixels, profile: bytes) -> Pixels:
    image = Image.fromarray(np.ascontiguousarray(pixels[None]))
    try:
        own = ImageCms.getOpenProfile(io.BytesIO(profile))
        converted = ImageCms.profileToProfile(image, own, ImageCms.createProfile("sRGB"))
        return np.asarray(converted).reshape(pixels.shape)
    except ImageCms.PyCMSError as error:
        raise InputError(f"its ICC profile cannot be used: {error}") from error
