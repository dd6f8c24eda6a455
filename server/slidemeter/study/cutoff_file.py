"""A lab's own cut-offs, in the file that `--cutoffs` reads: first derived, then validated."""

import hashlib
import os
from datetime import UTC, date, datetime
from pathlib import Path

import numpy as np
from msgspec import structs

from slidemeter.assays.cutoffs import (
    CutoffFile,
    DerivedOn,
    OutlinerCutoffs,
    ValidatedOn,
    read_cutoff_file,
    write_cutoff_file,
)
from slidemeter.assays.registry import assay_named
from slidemeter.errors import InputError, UsageError
from slidemeter.results.cutoffs import Threshold
from slidemeter.study.inputs.cohort import Cohort
from slidemeter.study.inputs.results import MatchedResults
from slidemeter.study.inputs.table import label_key
from slidemeter.study.statistics.prognosis import assess_prognosis
from slidemeter.study.values import Figures, listed
from slidemeter.tables import printable


def write_cutoffs(
    path: str | os.PathLike[str], cohort: Cohort, prognosis: Figures, species: str, tumour: str
) -> None:
    """Write the first marker's cut-offs to the new file `path`, for `--cutoffs`.

    `prognosis` is what `assess_prognosis` gave for `cohort`. `species` and `tumour` name what the
    cut-offs are for.
    """
    if Path(path).exists():
        raise UsageError(f"{path} exists, and results may rest on it; choose another name")
    if not (prognosis["markers"] and (marker := prognosis["markers"][0])["cutoffs"]):
        raise UsageError("a cut-off file needs a --marker, and --sensitivity or --cutoff")
    results = _results_of(cohort, marker["name"])
    assay, scope, models = results.method
    rules = assay_named(assay).cutoff_rules
    takes_cutoffs = rules and marker["name"] in rules.scores and scope in rules.scopes
    if not takes_cutoffs or marker["protective"]:
        scopes = f", on the scope {' or '.join(rules.scopes)}" if rules else ""
        raise UsageError(
            f"a cut-off file needs a score that takes cut-offs, with higher values worse{scopes}; "
            f"this is {marker['name']} of {assay} on {scope}"
        )
    outliner = f"model {models[0][:12]}" if models else "given outlines"
    own = OutlinerCutoffs(f"Slidemeter on {outliner}, scope {scope}", _thresholds(marker))
    fingerprints = set[str]().union(*_fingerprints(cohort, marker["name"]).values())
    cases, events = marker["cases"], marker["events"]
    derived = DerivedOn(
        assay, scope, models or (), cases, events, *_study_of(cohort), tuple(sorted(fingerprints))
    )
    file = CutoffFile(
        source=f"the lab's own {cases} cases, with {events} events",
        species=printable(species),
        tumour=printable(tumour),
        score=marker["name"],
        status="derived",
        model=own if models else None,
        hand=None if models else own,
        derived=derived,
    )
    write_cutoff_file(Path(path), file)


def cutoff_score(path: str | os.PathLike[str]) -> str:
    """The marker that a file's cut-offs are for."""
    return _read(path)[0].score


def validate_cutoffs(path: str | os.PathLike[str], cohort: Cohort) -> Figures:
    """Test the cut-offs at `path` on another `cohort`, note it there, and return the figures."""
    file, derived, values = _read(path)
    name, outcome = file.score, derived.outcome or ""
    method = _results_of(cohort, name).method
    differing = {
        "assay": derived.assay != method.assay,
        "scope": derived.scope != method.scope,
        "model": derived.models != method.models,
        f"outcome ({outcome})": _plain(outcome) != _plain(cohort.description),
    }
    if what := [kind for kind, differs in differing.items() if differs]:
        raise InputError(f"{path} was derived with another {' and '.join(what)}")
    used = set(derived.fingerprints or ())
    if again := [case for case, own in _fingerprints(cohort, name).items() if own & used]:
        raise InputError(
            f"{path} was derived from cases with the same name or image as {listed(again)}; "
            "validate it on other cases only"
        )
    prognosis = assess_prognosis(cohort, cutoffs={name: values})
    marker = next(each for each in prognosis["markers"] if each["name"] == name)
    tested = ValidatedOn(marker["cases"], marker["events"], _thresholds(marker), *_study_of(cohort))
    validated = structs.replace(file, status="validated", validations=(*file.validations, tested))
    write_cutoff_file(Path(path), validated)
    prognosis["notes"].append(printable(f"{path} is now marked validated, with these figures."))
    return prognosis


def _read(path: str | os.PathLike[str]) -> tuple[CutoffFile, DerivedOn, list[float]]:
    """A file of derived cut-offs, the study that gave them, and their values."""
    file = read_cutoff_file(Path(path))
    derived = file.derived
    own = file.model if derived and derived.models else file.hand
    if not (own and derived and derived.outcome and derived.fingerprints):
        raise UsageError(f"{path} is not a file that --write-cutoffs wrote")
    return file, derived, [each.value for each in own.thresholds]


def _results_of(cohort: Cohort, marker: str) -> MatchedResults:
    results = cohort.results
    if not results or marker not in cohort.from_results or results.method.models is None:
        raise UsageError(
            f"a cut-off is tied to a model, so {marker} must come from result folders: give "
            "--results, and no column of that name"
        )
    return results


def _study_of(cohort: Cohort) -> tuple[date, str]:
    """Today's date, and the outcome that was studied."""
    return datetime.now(UTC).date(), printable(cohort.description)


def _thresholds(marker: Figures) -> tuple[Threshold, ...]:
    keys = ("sensitivity_percent", "specificity_percent")
    distinct = {float(cutoff["value"]): cutoff for cutoff in marker["cutoffs"]}
    return tuple(
        Threshold(value, *(round(float(distinct[value][key]["value"]), 1) for key in keys))
        for value in sorted(distinct)
    )


def _fingerprints(cohort: Cohort, marker: str) -> dict[str, set[str]]:
    """Hashes of each used case's name and images, which recognise it without spelling it out."""
    results, found = _results_of(cohort, marker).results, {}
    for row in np.flatnonzero(np.isfinite(cohort.markers[marker] + cohort.outcome)):
        case, result = cohort.cases[row], results[row]
        names = [label_key(case), *(result.images if result else ())]
        found[case] = {hashlib.sha256(name.encode()).hexdigest()[:16] for name in names}
    return found


def _plain(outcome: str) -> str:
    return label_key(outcome).replace(" ", "")
