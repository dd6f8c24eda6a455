"""Limits of agreement from the mean squared deviation (MSD), after Gallas et al."""

import math
from collections.abc import Sequence

import numpy as np

from slidemeter.study.inputs.readings import Pairs
from slidemeter.study.statistics.intervals import Design, PairPool, limit_of
from slidemeter.study.values import Figures, Flags, Floats, bin_names, estimate

METHODS = ("pooled", "htt-2021")
# Two readers tell next to nothing of how readers vary.
LEAST_READERS_FOR_VERDICT = 3
LEAST_SLIDES_FOR_VERDICT = 5


def limit_of_agreement(
    scores: Floats, chosen: Flags, pairs: Pairs, design: Design, method: str
) -> Figures:
    """The limit between readers in the `chosen` cases. In htt-2021, a lone score counts too."""
    pairs = pairs.where(chosen[pairs.case])
    cases = np.unique(pairs.case)
    if method == "htt-2021" and len(cases):
        msd = htt_2021_variance(scores[chosen])
        limit = estimate(2 * math.sqrt(msd) if msd >= 0 else math.nan)
    else:
        limit = PairPool(design, pairs).between(*pairs.of(scores))
        msd = (limit["value"] / 2) ** 2
    return {"cases": len(cases), "ordered_pairs": 2 * len(pairs.case), "msd": msd, **limit}


def htt_2021_variance(scores: Floats) -> float:
    """The variance of a difference between readers, from moments, as in the HTT pilot's talk.

    Two readers who share no case count as a product of zero, which inflates it.
    """
    present, filled = np.isfinite(scores).astype(float), np.nan_to_num(scores)
    products = filled.T @ filled / np.maximum(present.T @ present, 1)
    weights = np.outer(present.sum(axis=0), present.sum(axis=0))
    np.fill_diagonal(weights, 0)
    return float(2 * ((filled**2).sum() / present.sum() - np.average(products, weights=weights)))


def compare(
    candidate: Floats,
    scores: Floats,
    pairs: Pairs,
    bins: Floats,
    edges: Sequence[float],
    design: Design,
    margin: float | None,
    is_judged: bool = True,
) -> Figures:
    """Judge a candidate, an algorithm or a reader, by putting it in each reader's place in turn.

    Unless it `is_judged`, every verdict is inconclusive.
    """
    pairs = pairs.where(np.isfinite(candidate)[pairs.case])

    def within(pairs: Pairs) -> Figures:
        pool = PairPool(design, pairs)
        found = pool.compared(candidate[pairs.case], *pairs.of(scores))
        verdict = None if margin is None else _verdict(found["difference"], margin, pool, is_judged)
        counts = {"cases": len(np.unique(pairs.case)), "readers": pool.reader_count}
        return counts | {"slides": pool.slide_count, **found, "verdict": verdict}

    overall = within(pairs)
    per_bin = [
        {"bin": name, **(within(pairs.where(bins[pairs.case] == index)) if edges else overall)}
        for index, name in enumerate(bin_names(edges))
    ]
    return {"overall": overall, "bins": per_bin}


def against_each(candidate: Floats, scores: Floats, readers: Sequence[str]) -> list[Figures]:
    rows = []
    for name, own in zip(readers, scores.T, strict=True):
        differences = (candidate - own)[np.isfinite(candidate - own)]
        if len(differences):
            limit, bias = limit_of(np.mean(differences**2, keepdims=True))[0], differences.mean()
            rows.append({"reader": name, "cases": len(differences), "limit": limit, "bias": bias})
    return rows


def are_too_few(readers: int, slides: int) -> bool:
    return readers < LEAST_READERS_FOR_VERDICT or slides < LEAST_SLIDES_FOR_VERDICT


def _verdict(difference: Figures, margin: float, pool: PairPool, is_judged: bool) -> str:
    if not is_judged or are_too_few(pool.reader_count, pool.slide_count):
        return "inconclusive"
    if difference["upper"] < margin:
        return "non-inferior"
    return "inferior" if difference["lower"] > margin else "inconclusive"
