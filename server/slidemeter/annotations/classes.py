"""What a class's name means, and which of a file's classes are scored.

A derived class is written as in QuPath: "Tumor: Positive" is derived from "Tumor".
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from slidemeter.errors import InputError

UNCLASSIFIED = "unclassified"
MOST_LISTED = 12
_TUMOUR = re.compile(
    r"tumou?r(s|al|cells?)?|\w*(carcinoma|sarcoma)|cancer|melanoma|lymphoma|neoplas(m|ia|tic)"
    r"|malignant|invasive"
)
# Any other word beside it, such as "stroma", "situ", "non" or "bed", may change the meaning.
_QUALIFIER = re.compile(
    r"infiltrating|viable|primary|ductal|lobular|squamous|mast|breast|epitheli(um|al)|cells?"
    r"|nucle(us|i)|tissue|areas?|regions?|roi|\d+"
)
_INTENSITY = re.compile(r"positive|negative|[1-3]\+")


class Choice(NamedTuple):
    """The classes to score, and a note for the result if others are left out."""

    classes: set[str | None]
    notes: list[str]


def is_tumour(name: str | None) -> bool:
    """Whether a class means invasive tumour, or its cells.

    "Tumor", "invasive_tumour" and "Tumor: Positive" do. "In situ carcinoma", "tumour stroma",
    "non-tumour" and "Tumor*" do not.
    """
    if not name or is_ignored(name):
        return False
    base, *derived = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold().split(":")
    rest = [part for part in derived if not _INTENSITY.fullmatch(part.strip())]
    words = re.findall(r"[^\W\d_]+|\d+", " ".join([base, *rest]))
    others = [word for word in words if not _TUMOUR.fullmatch(word)]
    return len(others) < len(words) and all(map(_QUALIFIER.fullmatch, others))


@lru_cache(maxsize=256)
def is_ignored(name: str | None) -> bool:
    """QuPath's rule: the name ends in *, or that of a class from which it is derived does.

    A plain "Ignore" counts too, as other tools have no such sign.
    """
    return any(part.endswith("*") or part == "ignore" for part in _parts(name))


def is_named(name: str | None, wanted: str) -> bool:
    """Whether a class is the one that a user named, or is derived from it."""
    parts = _parts(wanted)
    return _parts(name)[: len(parts)] == parts


def choose_classes(
    names: Iterable[str | None], wanted: Sequence[str], flag: str, noun: str
) -> Choice:
    """Choose among the classes of a file's regions or outlines, which `noun` names.

    They are those `wanted`, or the only one, or else the one that means tumour. Failing that, the
    `InputError` lists them, and names the option `flag`.
    """
    counts = Counter(names)
    if wanted:
        for each in wanted:
            if not any(is_named(name, each) for name in counts):
                raise InputError(f"{flag}: no {noun} has the class '{each}': {_listed(counts)}")
        chosen = {name for name in counts if any(is_named(name, each) for each in wanted)}
    elif len({_parts(name) for name in counts}) < 2:
        chosen = {*counts}
    else:
        chosen = {name for name in counts if is_tumour(name)}
        if len({_parts(name)[0] for name in chosen}) != 1:
            raise InputError(
                f"its {noun}s have several classes: {_listed(counts)}; choose with {flag}"
            )
    kept = Counter({name: counts[name] for name in counts if name in chosen})
    notes = []
    if others := counts - kept:
        notes.append(f"Of the {noun}s, {_listed(kept)} are scored, and not {_listed(others)}.")
    elif len({_parts(name) for name in chosen}) > 1:
        notes.append(f"The {noun}s of several classes are scored together: {_listed(kept)}.")
    return Choice(chosen, notes)


@lru_cache(maxsize=256)
def _parts(name: str | None) -> tuple[str, ...]:
    """A name as it is compared, from its base class on."""
    plain = (name or UNCLASSIFIED).casefold().replace("tumour", "tumor").replace("_", " ")
    return tuple(" ".join(part.split()) for part in plain.split(":"))


def _listed(counts: Counter[str | None]) -> str:
    most = counts.most_common(MOST_LISTED)
    listed = ", ".join(f"{count:,} '{name or UNCLASSIFIED}'" for name, count in most)
    return listed + (f" and {len(counts) - len(most)} more" if len(counts) > len(most) else "")
