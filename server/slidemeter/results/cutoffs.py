"""Cut-offs as a result records them. Each set belongs to one tumour and method."""

from collections.abc import Sequence
from sys import float_info
from typing import Annotated, Self

from msgspec import Meta, Struct, structs

Finite = Annotated[float, Meta(ge=-float_info.max, le=float_info.max, description="a number")]


class Threshold(Struct, frozen=True, forbid_unknown_fields=True):
    """A cut-off, and how it did on the cases that it was derived from or tested on."""

    value: Finite
    sensitivity_percent: Finite | None = None
    specificity_percent: Finite | None = None


class Call(Threshold, frozen=True):
    """A cut-off, and whether the score is `at or above` or `below` it."""

    call: str | None = None


class Derivation(Struct, frozen=True):
    """What a lab's own cut-offs are tied to. `models` are SHA-256 hashes."""

    assay: str
    scope: str
    models: tuple[str, ...]
    cases: int
    events: int


class Validation(Struct, frozen=True):
    """How the cut-offs did on cases that they were not derived from."""

    cases: int
    events: int
    thresholds: tuple[Threshold, ...]


class _Basis(Struct, frozen=True, kw_only=True):
    name: str
    source: str
    species: str
    tumour: str
    method: str
    score: str
    derived: Derivation | None = None
    validation: Validation | None = None


class AppliedCutoffs(_Basis, frozen=True, kw_only=True):
    """A result against cut-offs. A region at or above the lowest is a hotspot."""

    thresholds: tuple[Call, ...]
    validated: bool = False
    hotspot_regions_percent: float | None
    no_call_reason: str | None


class Cutoffs(_Basis, frozen=True, kw_only=True):
    """Cut-offs for the score whose key is `score`, lowest first.

    `mismatch` is why they do not hold for the result in hand. With `needs_checked_classes`, the
    model's own classes are not trusted on this tumour.
    """

    thresholds: tuple[Threshold, ...]
    mismatch: str | None = None
    needs_checked_classes: bool = False

    def for_result(self, scope: str, models: tuple[str, ...]) -> Self:
        """A lab's own cut-offs hold only for the scope and the models that gave them."""
        derived = self.derived
        if not derived or (derived.scope, derived.models) == (scope, models):
            return self
        other = "another model" if derived.scope == scope else f"the scope '{derived.scope}'"
        if derived.scope == scope and derived.models[:1] == models[:1]:
            other = "another choice of the cells that count"
        mismatch = f"the cut-offs were derived with {other}"
        return structs.replace(self, mismatch=mismatch, validation=None)

    def applied(
        self, value: float | None, region_values: Sequence[float], no_call: str | None
    ) -> AppliedCutoffs:
        """Compare a score with the cut-offs, unless `no_call` gives a reason not to."""
        no_call = self.mismatch or no_call
        calls, hotspot_percent = [], None
        for threshold in self.thresholds:
            call = None
            if value is not None and not no_call:
                call = "at or above" if value >= threshold.value else "below"
            calls.append(Call(**structs.asdict(threshold), call=call))
        if calls[0].call and region_values:
            hotspots = sum(each >= calls[0].value for each in region_values)
            hotspot_percent = 100 * hotspots / len(region_values)
        return AppliedCutoffs(
            **{name: getattr(self, name) for name in _Basis.__struct_fields__},
            thresholds=tuple(calls),
            validated=self.validation is not None,
            hotspot_regions_percent=hotspot_percent,
            no_call_reason=no_call,
        )
