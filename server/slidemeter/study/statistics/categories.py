"""Agreement on categories: kappa, consensus, and the share of pairs that agree."""

import math
from collections.abc import Sequence
from itertools import combinations

import numpy as np

from slidemeter.errors import UsageError
from slidemeter.study.inputs.readings import Pairs, Readings
from slidemeter.study.statistics.intervals import Design, PairPool
from slidemeter.study.values import Figures, Floats, Indices, bin_names, bin_of, estimate

WEIGHTINGS = ("linear", "quadratic")
_CONSENSUS_TENTHS = (10, 9, 8, 7, 6)


def groupings_of(
    scores: Floats, readings: Readings, bins: Sequence[float], cutoff: float | None
) -> dict[str, tuple[list[str], Floats]]:
    """Each way of putting scores into categories: their names, and each score's index."""
    if cutoff is not None and not math.isfinite(cutoff):
        raise UsageError("--cutoff must be a number")
    if readings.categories:
        if bins or cutoff is not None:
            raise UsageError("--categories cannot go with --bins or --cutoff")
        return {"categories": (list(readings.categories), scores)}
    groupings = {"bands": (bin_names(bins), bin_of(scores, bins))} if bins else {}
    if cutoff is not None:
        calls = np.where(np.isnan(scores), np.nan, np.round(scores, 9) >= round(cutoff, 9))
        groupings["cutoff"] = [f"< {cutoff:g}", f"≥ {cutoff:g}"], calls
    return groupings


def cross_table(first: Floats, second: Floats, size: int) -> Indices:
    cells = first * size + second
    counts = np.bincount(cells[np.isfinite(cells)].astype(np.intp), minlength=size**2)
    return counts.reshape(size, size)


def kappas(table: Indices) -> Figures:
    """Cohen's kappa and the weighted ones. They are undefined where only one category is used."""
    from statsmodels.stats.inter_rater import cohens_kappa

    found: Figures = {"cases": int(table.sum()), "cohen": estimate(math.nan)}
    if table.sum() < 2 or np.count_nonzero(table.sum(axis=0) + table.sum(axis=1)) < 2:
        return found | dict.fromkeys(WEIGHTINGS, math.nan)
    with np.errstate(all="ignore"):
        plain = cohens_kappa(table)
    interval = (
        (max(plain.kappa_low, -1), min(plain.kappa_upp, 1)) if plain.var_kappa > 1e-12 else ()
    )
    weighted = {wt: cohens_kappa(table, wt=wt, return_results=False) for wt in WEIGHTINGS}
    return found | {"cohen": estimate(plain.kappa, *interval), **weighted}


def mean_kappas(rows: list[Figures]) -> Figures:
    """Light's kappa is the mean of Cohen's over the pairs for which it is defined."""
    defined = [row for row in rows if math.isfinite(row["cohen"]["value"])]
    values = [[row["cohen"]["value"], *(row[wt] for wt in WEIGHTINGS)] for row in defined]
    means = np.mean(values, axis=0) if values else [math.nan] * 3
    return dict(zip(("light", *WEIGHTINGS), means, strict=True)) | {"pairs": rows}


def kappa_between(codes: Floats, readers: Sequence[str], size: int) -> Figures:
    tables = (
        ([readers[a], readers[b]], cross_table(codes[:, a], codes[:, b], size))
        for a, b in combinations(range(len(readers)), 2)
    )
    return mean_kappas([{"readers": who, **kappas(t)} for who, t in tables if t.any()])


def kappa_by_reader(first: Floats, second: Floats, readers: Sequence[str], size: int) -> Figures:
    """Each reader's column of `first` against the same column of `second`."""
    tables = [cross_table(a, b, size) for a, b in zip(first.T, second.T, strict=True)]
    rows = [{"readers": [who], **kappas(t)} for who, t in zip(readers, tables, strict=True)]
    return mean_kappas([row for row in rows if row["cases"]]) | {
        "pooled": kappas(np.sum(tables, 0))
    }


def consensus(codes: Floats, size: int) -> list[Figures]:
    """The cases in which at least so many of their readers, two or more, choose one category."""
    votes = np.stack([(codes == category).sum(axis=1) for category in range(size)], axis=1)
    votes = votes[votes.sum(axis=1) > 1]
    largest, counts = votes.max(axis=1), votes.sum(axis=1)
    if (k := int(counts.max())) == counts.min():
        levels = {f"{m} of {k}": largest >= m for m in range(k, k // 2, -1)}
    else:
        levels = {f"{n}0%": 10 * largest >= n * counts for n in _CONSENSUS_TENTHS}
    return [
        {"at_least": level, "cases": reached.sum(), "percent": 100 * reached.mean()}
        for level, reached in levels.items()
    ]


def pair_agreement(
    codes: Floats,
    names: Sequence[str],
    pairs: Pairs,
    design: Design,
    candidate: Floats | None = None,
) -> Figures:
    """The share of pairs that agree, and for each category Dice's share of its uses that do.

    A `candidate` takes each reader's place in turn.
    """
    if candidate is not None:
        pairs = pairs.where(np.isfinite(candidate)[pairs.case])
    pool, (first, second) = PairPool(design, pairs), pairs.of(codes)
    one = np.stack([first, second])
    other = one[::-1] if candidate is None else candidate[pairs.case]
    specific = []
    for index, name in enumerate(names):
        both = ((one == index) & (other == index)).mean(axis=0)
        used = ((one == index) / 2 + (other == index) / 2).mean(axis=0)
        specific.append({"category": name, **pool.percent(both, used)})
    same = pool.percent((one == other).mean(axis=0), np.ones(len(first)))
    return {"same_percent": same, "specific_percent": specific}
