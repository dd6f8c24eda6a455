"""Studies with a known truth, and how often the 95% intervals cover it."""

import math
from collections import defaultdict

import numpy as np
from scipy import stats

from slidemeter.study.inputs.readings import pairs_in
from slidemeter.study.statistics import roc
from slidemeter.study.statistics.categories import cross_table, kappas, pair_agreement
from slidemeter.study.statistics.intervals import Design
from slidemeter.study.statistics.limits import compare
from slidemeter.study.statistics.survival import compare_survival
from slidemeter.study.statistics.variance import crossed_model


def coverage_percent(study, runs, **design):
    random, hits = np.random.default_rng(0), defaultdict(list)
    for _ in range(runs):
        for name, (figure, truth) in study(random, **design).items():
            if math.isfinite(figure["lower"]):
                hits[name].append(figure["lower"] <= truth <= figure["upper"])
    return {name: 100 * np.mean(each) for name, each in hits.items()}


def clustered_readers(
    random, slides=40, readers=8, reader_sd=2.0, unevenness=0.0, bias=1.0, missing=0.2, hardness=0.0
):
    """Four regions a slide.

    `unevenness` is the SD of the logarithm of each reader's noise, and `hardness` of each slide's.
    """
    slide_of = np.repeat(np.arange(slides), 4)
    truth = random.normal(0, 8, slides)[slide_of] + random.normal(0, 6, len(slide_of))
    scores = truth[:, None] + random.normal(0, reader_sd, readers)
    noise = random.normal(0, 2, (slides, readers))[slide_of] + random.normal(0, 4, scores.shape)
    noise *= random.lognormal(-(hardness**2), hardness, (slides, 1))[slide_of] if hardness else 1
    scores += noise * random.lognormal(-(unevenness**2), unevenness, readers)
    scores[random.random(scores.shape) < missing] = np.nan
    algorithm = random.normal(truth + bias + random.normal(0, 2, slides)[slide_of], 4)
    error = reader_sd**2 + 2**2 + 4**2
    between, against = 2 * math.sqrt(2 * error), 2 * math.sqrt(error + bias**2 + 2**2 + 4**2)
    pairs = pairs_in(np.isfinite(scores))
    design = Design(slide_of, 2000, int(random.integers(2**31)))
    found = compare(algorithm, scores, pairs, truth, [], design, None)["overall"]
    same = pair_agreement(np.sign(scores), [], pairs, design)["same_percent"]
    # Uneven readers leave the true share without a closed form.
    true_share = 50 + 100 * math.asin(100 / (100 + error)) / math.pi
    return {
        "limit between readers": (found["between_readers"], between),
        "limit of the algorithm": (found["against_readers"], against),
        "difference": (found["difference"], against - between),
        "bias": (found["bias"], bias),
    } | ({} if unevenness or hardness else {"same band": (same, true_share)})


def crossed_readers(random, cases=52, readers=10, reader_sd=3.0, missing=0.0):
    scores = random.normal(0, 6, (cases, 1)) + random.normal(0, reader_sd, readers)
    scores += random.normal(0, 3, scores.shape)
    scores[random.random(scores.shape) < missing] = np.nan
    model, truth = crossed_model(scores), 36 / (36 + reader_sd**2 + 9)
    return {"ICC": (model["icc"], truth), "Shrout-Fleiss": (model["icc_shrout_fleiss"], truth)}


def two_raters(random, cases=96):
    """The second copies the first half of the time, and otherwise guesses: kappa is 0.5."""
    first, guess = random.integers(3, size=(2, cases)).astype(float)
    second = np.where(random.random(cases) < 0.5, first, guess)
    return {"kappa": (kappas(cross_table(first, second, 3))["cohen"], 0.5)}


def markers(random, cases=96, events=13):
    event = np.arange(cases) < events
    shared, *own = random.normal(0, math.sqrt(0.5), (3, cases))
    strong, weak = shared + own[0] + 1.5 * event, shared + own[1] + event
    high, low = stats.norm.cdf(np.array([1.5, 1]) / math.sqrt(2))
    return {
        "AUC": (roc.auc(strong, event), high),
        "AUC difference": (roc.auc_difference(strong, weak, event), high - low),
    }


def lifetimes(random, cases=50):
    positive = np.arange(cases) % 2 == 0
    death, end = random.exponential(np.where(positive, 1, 2.5)), random.uniform(0.5, 4, cases)
    found = compare_survival(np.minimum(death, end), death <= end, positive)
    return {"hazard ratio": (found["hazard_ratio"], 2.5)}


def pooled_readers(random, cases=96, events=20, readers=9):
    """Each reader measures each case's marker with an error of their own."""
    event, case_of = np.arange(cases) < events, np.tile(np.arange(cases), readers)
    values = (random.normal(0, 0.8, cases) + 1.5 * event)[case_of]
    values += random.normal(0, 0.6, len(values))
    truth = stats.norm.cdf(1.5 / math.sqrt(2))
    return {"pooled AUC": (roc.auc(values, event[case_of], case_of), truth)}
