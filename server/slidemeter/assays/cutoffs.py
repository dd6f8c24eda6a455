"""Cut-off files: what `--cutoffs` reads, and what a study of prognosis writes."""

import datetime
from pathlib import Path
from typing import Annotated, Literal

import msgspec
import tomli_w
from msgspec import Meta, Struct

from slidemeter.assays.assay import Assay
from slidemeter.errors import UsageError
from slidemeter.files import replace_file
from slidemeter.results.cutoffs import Cutoffs, Derivation, Threshold, Validation
from slidemeter.tables import printable
from slidemeter.typed_input import load_toml

Outliner = Literal["model", "hand"]
Thresholds = Annotated[
    tuple[Threshold, ...],
    Meta(min_length=1, description="a list of tables, such as [{ value = 9.0 }]"),
]


class OutlinerCutoffs(Struct, frozen=True, omit_defaults=True):
    """The cut-offs for objects that a model outlined, or that were outlined by hand."""

    method: str
    thresholds: Thresholds
    needs_checked_classes: bool = False


class DerivedOn(Derivation, frozen=True):
    """The study that gave a lab's cut-offs. `fingerprints` recognise its cases."""

    date: datetime.date | None = None
    outcome: str | None = None
    fingerprints: tuple[str, ...] | None = None


class ValidatedOn(Validation, frozen=True):
    date: datetime.date | None = None
    outcome: str | None = None


class CutoffFile(Struct, frozen=True, omit_defaults=True):
    """The TOML file. docs/morphometry.md has an example."""

    source: str
    species: str
    tumour: str
    score: str
    status: str | None = None
    model: OutlinerCutoffs | None = None
    hand: OutlinerCutoffs | None = None
    derived: DerivedOn | None = None
    validations: tuple[ValidatedOn, ...] = ()


def read_cutoff_file(path: Path) -> CutoffFile:
    return load_toml(path, CutoffFile)


def write_cutoff_file(path: Path, content: CutoffFile) -> None:
    tables = msgspec.to_builtins(content, builtin_types=[datetime.date])
    replace_file(path, tomli_w.dumps(tables).encode())


def cutoffs_path(name_or_file: str | Path, assay: Assay) -> Path:
    """The file that `--cutoffs` means: one that comes with the assay, or the user's."""
    return assay.cutoff_files.get(str(name_or_file).lower(), Path(name_or_file))


def load_cutoffs(name_or_file: str | Path, assay: Assay, outliner: Outliner) -> Cutoffs:
    """Raises `UsageError` unless the file has cut-offs for this assay and this outliner."""

    def refusal(cause: str) -> UsageError:
        return UsageError(f"--cutoffs {name_or_file}: {cause}")

    path = cutoffs_path(name_or_file, assay)
    if not path.exists():
        raise refusal(" or ".join(["there is no such file; give a TOML file", *assay.cutoff_files]))
    file = read_cutoff_file(path)
    if not (own := file.model if outliner == "model" else file.hand):
        raise refusal(f"the file lacks a table [{outliner}]")
    if file.derived and file.derived.assay != assay.name:
        raise refusal(f"they were derived for the assay {file.derived.assay}")
    keys = assay.cutoff_rules.scores if assay.cutoff_rules else ()
    if file.score not in keys:
        raise refusal(f"`score` must be one of {', '.join(keys)}")

    thresholds, derived, validation = _ascending(own.thresholds), None, None
    if study := file.derived:
        scope = printable(study.scope)
        derived = Derivation(study.assay, scope, study.models, study.cases, study.events)
        for test in file.validations:
            tested = _ascending(test.thresholds)
            # A value that was edited since is no longer the one that was tested.
            if [each.value for each in tested] == [each.value for each in thresholds]:
                validation = Validation(test.cases, test.events, tested)
    return Cutoffs(
        name=printable(path.stem),
        source=printable(file.source),
        species=printable(file.species),
        tumour=printable(file.tumour),
        method=printable(own.method),
        score=file.score,
        thresholds=thresholds,
        derived=derived,
        validation=validation,
        needs_checked_classes=own.needs_checked_classes,
    )


def _ascending(thresholds: tuple[Threshold, ...]) -> tuple[Threshold, ...]:
    return tuple(sorted(thresholds, key=lambda threshold: threshold.value))
