"""What `result.json` says, as types. docs/result.schema.json is generated from them."""

from collections.abc import Mapping
from itertools import zip_longest
from typing import Any, Final, Literal

import msgspec
from msgspec import Struct

from slidemeter.results.cutoffs import AppliedCutoffs, Cutoffs
from slidemeter.results.notes import Note, released_note

FORMAT = 1
RESEARCH_USE = "For research use only."

SCORED: Final = "scored"
NOT_EVALUABLE: Final = "not_evaluable"
FAILED: Final = "failed"

Scope = Literal["all_tissue", "regions", "case", "outlines", "stratified"]
Number = int | float
# An assay's own values, by key: a number, a word, a flag, a list of numbers or a table by class.
Score = Number | str | bool | list[Number] | dict[str, Number | dict[str, Number | None]] | None
Scores = dict[str, Score]


class Colouring(Struct, frozen=True, omit_defaults=True):
    """How an image's colours were changed before the networks, and what the method estimated."""

    icc_sha256: str | None
    method: str | None = None
    reference: dict[str, str] | None = None
    stains: list[list[float]] | None = None
    strongest: list[float] | None = None
    mean: list[float] | None = None
    sd: list[float] | None = None
    median: list[float] | None = None


class ImageRecord(Struct, frozen=True):
    """One slide, or one crop of a case.

    `shape_pixel_px` is the (x, y) size of a pixel of the stored shapes, in level-0 pixels.
    `qupath_origin_px` is the level-0 (x, y) that QuPath calls (0, 0).
    `fault` is why the image does not suit the assay, and was not searched.
    `artefact_mm2` is what was left out, by kind, if artefacts were looked for.
    """

    name: str
    sha256: str
    format: str
    reader: str
    width_px: int
    height_px: int
    mpp: float
    mpp_x: float
    mpp_y: float
    mpp_source: str
    shape_pixel_px: tuple[float, float]
    qupath_origin_px: tuple[int, int]
    analysed_area_mm2: float
    fault: str | None = None
    colour: Colouring | None = None
    artefact_mm2: dict[str, float] | None = None

    @property
    def has_artefacts(self) -> bool:
        return any((self.artefact_mm2 or {}).values())

    def size_px(self, side_um: float) -> tuple[float, float]:
        """The width and height of a square, in level-0 pixels."""
        return side_um / self.mpp_x, side_um / self.mpp_y


class CaseRecord(Struct, frozen=True):
    """Several crops of one tumour. The case has a scale where its crops agree on one."""

    name: str
    mpp: float | None
    mpp_source: str | None
    crops: list[ImageRecord]


class Part(Struct, frozen=True):
    """A marked region, or a crop of a case, scored by itself. `reason` is why it has no score."""

    name: str
    classification: str | None
    area_mm2: float | None
    status: Literal["scored", "not_evaluable", "failed"]
    reason: str | None
    scores: Scores


class Quality(Struct, frozen=True, kw_only=True):
    """How much tissue was analysed, and what was left out."""

    analysed_area_mm2: float
    artefact_mm2: dict[str, float] | None = None
    artefact_percent: float | None = None
    on_edge_count: int
    oversized_count: int


class ModelRecord(Struct, frozen=True):
    """A model that ran. A clean-up step is its name, its size in µm and its class."""

    name: str
    sha256: str
    int8_sha256: str | None
    limits: str
    constants: dict[str, Number]
    thresholds: tuple[float, ...]
    cleanup: tuple[tuple[str, float, str], ...]


class Provenance(Struct, frozen=True, kw_only=True):
    """How a result came about.

    `settings` has the given scale, the names of the given files, and the assay's options.
    `variants` are those of the options that changed which classed objects count.
    `cutoffs` are kept even where they do not apply, since a reviewer may yet mark a tumour.
    """

    created: str
    versions: dict[str, str]
    method: Literal["model", "outlines"]
    models: list[ModelRecord]
    artefact_model_sha256: str | None = None
    inference: dict[str, str] = {}
    cutoffs: Cutoffs | None = None
    settings: dict[str, str | float | None]
    variants: tuple[str, ...] = ()

    @property
    def model_hashes(self) -> tuple[str, ...]:
        """What results must share to be compared: the models, and then the `variants`."""
        return (*(model.sha256 for model in self.models), *self.variants)

    @property
    def constants(self) -> dict[str, float]:
        return {name: value for model in self.models for name, value in model.constants.items()}

    def cutoffs_for(self, scope: Scope) -> Cutoffs | None:
        return self.cutoffs.for_result(scope, self.model_hashes) if self.cutoffs else None


class Review(Struct, frozen=True):
    """The revision that a reviewed result is."""

    revision: int
    reviewer: str
    time: str
    state: Literal["in_review", "signed"]


class StandingRecord(Struct, frozen=True, kw_only=True):
    """Whose result a server gave out, and what it counted for at that time.

    `why_not` is why it is not its slide's standing result. `note` says how the job came from an
    earlier one, as by a corrected accession number.
    """

    job_id: str
    accession: str
    slide_id: str
    revision: int
    latest_revision: int
    stage: Literal["preliminary", "final", "corrected", "withdrawn"]
    signed_by: str | None
    signed_time: str | None
    why_not: str | None
    note: str = ""
    supersedes: list[str] = []

    @property
    def text(self) -> str:
        """The stage, the signature and any reason, in sentences."""
        which = f"revision {self.revision}" if self.revision else "revision 0, the original"
        signed = f"signed by {self.signed_by} at {self.signed_time}"
        if not self.signed_by:
            signed = "not signed by a pathologist"
        caution = f" It does not stand: {self.why_not}." if self.why_not else ""
        return f"{self.stage.capitalize()}: {which}, {signed}.{caution}"


class OwnValue(Struct, frozen=True):
    """A pathologist's own value, which `scores` has under `key` in place of the model's."""

    key: str
    value: float
    model_value: Number | None
    reason: str
    reviewer: str


class Record(Struct, frozen=True, kw_only=True):
    """The content of `result.json`.

    Each of `fields` is a rectangle of the heat map: its `crop`, `x`, `y`, `width_px` and
    `height_px`, and its scores. An assay may add keys of its own beside these.
    """

    format: int = FORMAT
    assay: str
    slide: ImageRecord | CaseRecord
    status: Literal["scored", "not_evaluable"]
    reason: str | None
    complete: bool
    scope: Scope
    scores: Scores
    regions: list[Part]
    fields: list[Scores] = []
    cutoffs: AppliedCutoffs | None = None
    # The keys that the assay added. It reads them as its own `Assay.details` type.
    details: dict[str, Any] = {}
    notes: list[Note]
    quality: Quality
    provenance: Provenance
    timing: dict[str, float] = {}
    review: Review | None = None
    own_values: list[OwnValue] = []
    standing: StandingRecord | None = None
    # What Slidemeter wrote in the folder. A rerun removes nothing else.
    files: list[str] = []

    @staticmethod
    def from_json(stored: Mapping[str, Any]) -> "Record":
        """Check a parsed `result.json`. Raises `ValueError` if it is no result."""
        common = {key: value for key, value in stored.items() if key in _COMMON_KEYS}
        details = {key: value for key, value in stored.items() if key not in _COMMON_KEYS}
        written = msgspec.convert(stored, WrittenNotes)
        notes = [
            Note(code, text) if code else released_note(text)
            for text, code in zip_longest(written.notes, written.note_codes[: len(written.notes)])
        ]
        kind = RecordOfCase if stored.get("scope") == "case" else RecordOfSlide
        return msgspec.convert(common | {"details": details, "notes": notes}, kind)

    def as_json(self) -> dict[str, Any]:
        """The inverse of `from_json`."""
        written: dict[str, Any] = {}
        for key, value in plain(self).items():
            if key == "details":
                written |= value
            elif key == "notes":
                written["notes"] = [note.text for note in self.notes]
                written["note_codes"] = [note.code for note in self.notes]
            elif key not in ("review", "standing", "files", "own_values") or value:
                written[key] = value
        return written

    @property
    def images(self) -> list[ImageRecord]:
        """The slide, or the crops of a case. An object's `crop` is its index here."""
        return self.slide.crops if isinstance(self.slide, CaseRecord) else [self.slide]

    @property
    def is_case(self) -> bool:
        return self.scope == "case"

    @property
    def is_scored(self) -> bool:
        return self.status == SCORED

    @property
    def limits(self) -> str:
        """What every reader of the scores is told of the models."""
        return " ".join([RESEARCH_USE, *(model.limits for model in self.provenance.models)])

    @property
    def shortfall(self) -> str | None:
        """Why not everything that was asked for was scored, if so."""
        if not self.is_scored:
            return f"not evaluable: {self.reason}"
        lost = "; ".join(f"{part.name}: {part.reason}" for part in self.regions if part.reason)
        return None if self.complete else f"the case is incomplete; {lost}"


# msgspec reads a union of structs only by a tag, and `slide` has none. So `scope` picks one.
class RecordOfSlide(Record, frozen=True, kw_only=True):
    slide: ImageRecord


class RecordOfCase(Record, frozen=True, kw_only=True):
    slide: CaseRecord


class WrittenNotes(Struct):
    """Notes as the file has them: their texts, and their codes in the same order."""

    notes: list[str]
    note_codes: list[str] = []


_COMMON_KEYS = {*Record.__struct_fields__, *WrittenNotes.__struct_fields__} - {"details"}


def plain(value: Struct) -> dict[str, Any]:
    """A struct as dictionaries and Python's own numbers, in place of NumPy's."""
    return dict(msgspec.to_builtins(value, enc_hook=lambda number: number.item()))


def number_in(scores: Mapping[str, Score], key: str) -> Number | None:
    """The score under `key`, if it is there and is a number."""
    value = scores.get(key)
    return value if isinstance(value, Number) and not isinstance(value, bool) else None
