"""Stain deconvolution, and three ways to give H&E the colours of a reference.

Each takes samples of tissue as (pixels, RGB), and gives a change of colours and what it found.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slidemeter.errors import InputError

Floats = NDArray[np.float64]
Change = Callable[[NDArray[Any]], Floats]
Fitted = tuple[Change, dict[str, Any]]

# Macenko et al. (2009): the light, the least density of a stained pixel, and the robust extreme.
LIGHT = 240.0
LEAST_DENSITY = 0.15
EXTREME_PERCENT = 1.0
LEAST_PIXELS = 1000
LEAST_ANGLE_DEGREES = 3.0
# Reinhard et al. (2001): from RGB to the cones' responses, and from their logarithms to opponents.
_CONES = np.array([[0.3811, 0.5783, 0.0402], [0.1967, 0.7244, 0.0782], [0.0241, 0.1288, 0.8444]])
_OPPONENTS = np.array([[1, 1, 1], [1, 1, -2], [1, -1, 0]]) / np.sqrt([[3], [6], [2]])


def deconvolve(rgb: NDArray[Any], stains: Floats) -> Floats:
    """The amount of each stain in each pixel. A row of `stains` is one's densities in R, G, B."""
    return np.asarray(_densities(rgb) @ np.linalg.pinv(stains))


def estimate_stains(sample: NDArray[Any]) -> Floats:
    """Haematoxylin and eosin: the extreme hues in the plane that the densities span."""
    densities = _densities(sample)
    densities = _enough(densities[(densities >= LEAST_DENSITY).all(axis=1)])
    plane = np.linalg.eigh(np.cov(densities.T))[1][:, 1:]
    plane *= np.where(densities.mean(axis=0) @ plane < 0, -1, 1)
    across, along = (densities @ plane).T
    angles = np.percentile(np.arctan2(along, across), [EXTREME_PERCENT, 100 - EXTREME_PERCENT])
    if np.degrees(np.ptp(angles)) < LEAST_ANGLE_DEGREES:
        raise InputError("its tissue shows only one stain, so its colours cannot be normalised")
    stains = np.column_stack([np.cos(angles), np.sin(angles)]) @ plane.T
    return np.asarray(stains[np.argsort(-stains[:, 0])])


def macenko(sample: NDArray[Any], reference: NDArray[Any]) -> Fitted:
    own, wanted = estimate_stains(sample), estimate_stains(reference)
    strongest, wanted_strongest = (
        np.percentile(deconvolve(pixels, stains), 100 - EXTREME_PERCENT, axis=0)
        for pixels, stains in ((sample, own), (reference, wanted))
    )

    def change(rgb: NDArray[Any]) -> Floats:
        amounts = deconvolve(rgb, own) * wanted_strongest / strongest
        return np.asarray(LIGHT * np.exp(-amounts @ wanted))

    return change, {"stains": own, "strongest": strongest}


def reinhard(sample: NDArray[Any], reference: NDArray[Any]) -> Fitted:
    def opponents(rgb: NDArray[Any]) -> Floats:
        return np.asarray(np.log((rgb + 1.0) @ _CONES.T) @ _OPPONENTS.T)

    own, wanted = opponents(_stained(sample)), opponents(_stained(reference))
    mean, sd = own.mean(axis=0), own.std(axis=0).clip(1e-3)
    wanted_mean, wanted_sd = wanted.mean(axis=0), wanted.std(axis=0)

    def change(rgb: NDArray[Any]) -> Floats:
        moved = (opponents(rgb) - mean) / sd * wanted_sd + wanted_mean
        return np.asarray(np.exp((moved @ _OPPONENTS).clip(max=9)) @ np.linalg.inv(_CONES).T - 1)

    return change, {"mean": mean, "sd": sd}


def histogram(sample: NDArray[Any], reference: NDArray[Any]) -> Fitted:
    """Each channel's levels get the reference's ranks. Black and white stay as they are."""
    ranks = np.linspace(0.5, 99.5, 199)
    own, wanted = (np.percentile(_stained(each), ranks, axis=0).T for each in (sample, reference))

    def change(rgb: NDArray[Any]) -> Floats:
        curves = (([0, *a, 255], [0, *b, 255]) for a, b in zip(own, wanted, strict=True))
        return np.stack([np.interp(rgb[..., i], *curve) for i, curve in enumerate(curves)], axis=-1)

    return change, {"median": own[:, len(ranks) // 2]}


NORMALISATIONS = {each.__name__: each for each in (macenko, reinhard, histogram)}


def _densities(rgb: NDArray[Any]) -> Floats:
    return np.asarray(-np.log((rgb + 1.0) / LIGHT))


def _stained(sample: NDArray[Any]) -> NDArray[Any]:
    """Without the gaps, whose share differs from slide to slide."""
    return _enough(sample[(_densities(sample) >= LEAST_DENSITY).any(axis=1)])


def _enough(pixels: NDArray[Any]) -> NDArray[Any]:
    if len(pixels) < LEAST_PIXELS:
        raise InputError("it has too little stained tissue for its colours to be normalised")
    return pixels
