"""Do the readers agree with each other, and does the algorithm agree with them as well?"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from slidemeter.errors import InputError, UsageError
from slidemeter.study.inputs.readings import SCALES, Pairs, Readings, indices_of, pairs_in
from slidemeter.study.statistics import categories, limits
from slidemeter.study.statistics.intervals import Design, Span
from slidemeter.study.statistics.ranks import rank_agreement
from slidemeter.study.statistics.variance import (
    crossed_model,
    uncertainty_interval,
    variance_reduction,
)
from slidemeter.study.values import Figures, Flags, Floats, bin_names, bin_of, row_means, with_nulls

MOST_READERS = 200


@dataclass(frozen=True)
class _Study:
    """What every figure needs. `panel` lacks the algorithm; `scaled` is its scores, rescaled."""

    panel: Readings
    algorithm: Readings | None
    scaled: Floats
    pairs: Pairs
    design: Design
    scale: str
    edges: Sequence[float]
    cutoff: float | None
    margin: float | None
    bins_from: Readings | None

    def bins(self, without: int | None = None) -> Floats:
        """Each case's bin, by its readers' mean. Whoever is being judged has no say in it."""
        source = self.bins_from or self.panel
        judged = [] if without is None else [self.panel.readers[without]]
        for name in judged + (self.algorithm.readers if self.algorithm else []):
            source = source.without(int(indices_of([name], source.readers)[0]))
        means = np.append(row_means(source.scores, least=2), np.nan)  # for a case that it lacks
        rows = indices_of(self.panel.cases, source.cases) if self.bins_from else slice(-1)
        return bin_of(means[rows], self.edges)

    def groupings(self, scores: Floats) -> dict[str, tuple[list[str], Floats]]:
        return categories.groupings_of(scores, self.panel, self.edges, self.cutoff)

    def compare(self, own: Floats, pairs: Pairs, bins: Floats) -> Figures:
        """Judge one column of scores against the readers' `pairs`."""
        scores, edges = self.scaled, self.edges
        judging = self.design, self.margin, not self.panel.sign_of_regions
        return limits.compare(own, scores, pairs, bins, edges, *judging)


def assess_agreement(
    readings: Readings | Mapping[str, Readings],
    *,
    algorithm: str | None = None,
    bins: Sequence[float] = (),
    bins_from: Readings | None = None,
    cutoff: float | None = None,
    margin: float | None = None,
    scale: str = "linear",
    method: str = "pooled",
    resamples: int = 2000,
    seed: int = 0,
) -> Figures:
    """Compare readers with each other, and an algorithm with them, as `study agreement` does.

    `readings` may be two named conditions: the first is analysed, then compared with the second.
    `algorithm` names the reader to judge, and `margin` is how much wider its limit may be. `bins`
    are upper edges of case means, taken from `bins_from` if given, and `cutoff` adds a call; both
    are in the scores' unit. Limits and `margin` are on the `scale`: linear, sqrt, log or log1p.
    `method` is pooled or htt-2021. The limits' intervals take `resamples` draws from `seed`.
    """
    conditions = {"": readings} if isinstance(readings, Readings) else readings
    panel = next(iter(conditions.values()))
    _check(panel, margin, scale, method, bins, bins_from)
    candidate, unit_notes, span = None, panel.unit_notes(bins, cutoff), _span(panel, scale)
    if algorithm is not None:
        column = panel.reader(algorithm)
        panel, candidate = panel.without(column), panel.only([column])
    if not len((pairs := pairs_in(np.isfinite(panel.scores))).case):
        raise InputError("no case has scores from two readers")
    design = Design(panel.slide_of, resamples, seed, span)
    scaled, edges = panel.on_scale(scale), list(bins)
    study = _Study(panel, candidate, scaled, pairs, design, scale, edges, cutoff, margin, bins_from)
    figures: Figures = {
        "study": "agreement",
        "settings": {"method": method, "scale": scale, "bins": edges, "cutoff": cutoff}
        | {"margin": margin, "resamples": resamples, "seed": seed},
        "readers": panel.readers,
        "cases": len(panel.cases),
        "slides": len(panel.slides) if panel.has_slides else None,
        "readings": panel.seen.sum(),
        "scores": np.isfinite(panel.scores).sum(),
        "ranks": rank_agreement(combinations(scaled.T, 2)),
        "categories": _categories(study),
        "evaluable": _evaluable(study),
        "algorithm": _algorithm(study, candidate) if candidate else None,
        "conditions": _conditions(study, conditions) if len(conditions) > 1 else None,
    }
    if not panel.categories:
        figures |= _quantities(study, method, seed)
    return with_nulls(figures | {"notes": unit_notes + _notes(study, method)})


def _check(
    readings: Readings,
    margin: float | None,
    scale: str,
    method: str,
    bins: Sequence[float],
    bins_from: Readings | None,
) -> None:
    bin_names(bins)  # which refuses edges that do not rise
    if method not in limits.METHODS:
        raise UsageError(f"--method must be one of {', '.join(limits.METHODS)}")
    if margin is not None and not 0 <= margin < math.inf:
        raise UsageError("--margin must be a number, 0 or more")
    if bins_from and not bins:
        raise UsageError("--bins-from needs --bins")
    if readings.categories and (margin is not None or scale != "linear" or method != "pooled"):
        raise UsageError("--categories cannot go with --margin, --scale or --method")
    if len(readings.readers) > MOST_READERS:
        raise InputError(
            f"there are {len(readings.readers):,} readers, and a study takes {MOST_READERS}; "
            "are --case and --reader swapped?"
        )


def _span(readings: Readings, scale: str) -> Span:
    scores = readings.on_scale(scale)
    with np.errstate(all="ignore"):
        stated = float(np.ptp(SCALES[scale](np.array(readings.range, float))))
    seen = float(np.ptp(scores[np.isfinite(scores)])) if np.isfinite(scores).any() else math.inf
    return Span(max(stated, seen)) if math.isfinite(stated) else Span(seen, is_stated=False)


def _quantities(study: _Study, method: str, seed: int) -> Figures:
    """The figures that need scores to be numbers, and not categories."""
    scaled, pairs, design, bins = study.scaled, study.pairs, study.design, study.bins()

    def limit(cases: Flags) -> Figures:
        return limits.limit_of_agreement(scaled, cases, pairs, design, method)

    left_out = []
    for column, name in enumerate(study.panel.readers):
        others = pairs.where((pairs.first != column) & (pairs.second != column))
        compared = study.compare(scaled[:, column], others, study.bins(without=column))
        if compared["overall"]["cases"]:
            left_out.append({"reader": name, **compared})
    names, scores, cutoff = bin_names(study.edges), study.panel.scores, study.cutoff
    return {
        "limits_of_agreement": [{"bin": name} | limit(bins == i) for i, name in enumerate(names)],
        "overall": limit(np.isfinite(row_means(scaled, least=2))),
        "left_out": left_out,
        "crossed_model": crossed_model(scaled, seed),
        "uncertainty_interval": None if cutoff is None else uncertainty_interval(scores, cutoff),
    }


def _categories(study: _Study) -> Figures:
    return {
        grouping: categories.pair_agreement(codes, names, study.pairs, study.design)
        | {"kappa": categories.kappa_between(codes, study.panel.readers, len(names))}
        | {"consensus": categories.consensus(codes, len(names))}
        for grouping, (names, codes) in study.groupings(study.panel.scores).items()
    }


def _evaluable(study: _Study) -> Figures | None:
    """Agreement on whether a case can be scored, or None where all that was seen was scored."""
    judges = [study.panel, study.algorithm] if study.algorithm else [study.panel]
    codes = [np.where(each.seen, np.isfinite(each.scores), np.nan) for each in judges]
    if not any((each == 0).any() for each in codes):
        return None
    shared = codes[0], ["not evaluable", "evaluable"], pairs_in(study.panel.seen), study.design
    return {
        "between_readers": categories.pair_agreement(*shared),
        "algorithm": categories.pair_agreement(*shared, codes[1][:, 0])
        if study.algorithm
        else None,
    }


def _algorithm(study: _Study, algorithm: Readings) -> Figures:
    own, panel, design = algorithm.on_scale(study.scale)[:, 0], study.panel, study.design
    if not len((pairs := study.pairs.where(np.isfinite(own)[study.pairs.case])).case):
        raise InputError(f"{algorithm.readers[0]} scored no case that two readers scored")
    found: Figures = {
        "name": algorithm.readers[0],
        "ranks": rank_agreement((own, column) for column in study.scaled.T),
        "categories": {},
    }
    own_groupings = study.groupings(algorithm.scores)
    for grouping, (names, codes) in study.groupings(panel.scores).items():
        calls = np.broadcast_to(own_groupings[grouping][1], codes.shape)
        found["categories"][grouping] = categories.pair_agreement(
            codes, names, pairs, design, calls[:, 0]
        ) | {"kappa": categories.kappa_by_reader(calls, codes, panel.readers, len(names))}
    if not panel.categories:
        found["each_reader"] = limits.against_each(own, study.scaled, panel.readers)
        found |= study.compare(own, pairs, study.bins())
    return found


def _conditions(study: _Study, conditions: Mapping[str, Readings]) -> Figures:
    panel, (_, again) = study.panel, conditions.values()
    second = replace(panel, scores=again.laid_out_as(panel))
    if not np.isfinite(panel.scores + second.scores).any():
        raise InputError(f"no reader scored a case under both {' and '.join(conditions)}")
    later, scaled = study.groupings(second.scores), second.on_scale(study.scale)
    return {
        "names": list(conditions),
        "variance": None if panel.categories else variance_reduction(study.scaled, scaled),
        "kappa_within_readers": {
            grouping: categories.kappa_by_reader(
                codes, later[grouping][1], panel.readers, len(names)
            )
            for grouping, (names, codes) in study.groupings(panel.scores).items()
        },
    }


def _notes(study: _Study, method: str) -> list[str]:
    panel, paired = study.panel, np.unique(study.pairs.case)
    lone, unbinned = len(panel.cases) - len(paired), np.isnan(study.bins()[paired]).sum()
    readers = np.isfinite(panel.scores).any(axis=0).sum()
    slides = len(np.unique(panel.slide_of[paired]))
    unscored = np.isnan(study.algorithm.scores[paired, 0]).sum() if study.algorithm else 0
    notes = list(panel.notes)
    if unscored:
        notes.append(
            f"Warning: the algorithm has no score for {unscored} of the {len(paired)} cases that "
            "two readers scored. Its figures and verdicts hold only for the rest."
        )
    if lone:
        notes.append(f"Cases with fewer than two readers' scores, and so in no pair: {lone}.")
    if unbinned:
        notes.append(f"Cases that --bins-from gives no bin: {unbinned}.")
    if limits.are_too_few(readers, slides):
        unit = "slides" if panel.has_slides else "cases"
        notes.append(
            f"With {readers} readers and {slides} {unit}, the intervals are rough; a verdict needs "
            f"{limits.LEAST_READERS_FOR_VERDICT} and {limits.LEAST_SLIDES_FOR_VERDICT}."
        )
    if panel.sign_of_regions:
        notes.append(
            f"Warning: {panel.sign_of_regions}, so cases may share a slide. The intervals may then "
            "be too narrow, and every verdict is inconclusive. Name the slides' column with "
            "--slide, or the cases' if each has a slide of its own."
        )
    elif not panel.has_slides:
        notes.append("No --slide is given, so the intervals take all cases as independent.")
    if method == "htt-2021":
        notes.append(
            "htt-2021 inflates a limit where two readers share no case, and has no interval. "
            "Comparisons with the readers use the pooled MSD."
        )
    if len(panel.slides) < len(panel.cases):
        notes.append(
            "The intervals of the ICC and of kappa take the cases of one slide as independent."
        )
    return notes
