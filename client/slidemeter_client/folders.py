"""Which folder a result gets, whether it is scored locally or fetched from a server.

A result replaces its own earlier result, and nothing else: not even a user's file in that folder.
The rule is in the client because the client installs alone, and the server imports it.
"""

import hashlib
import json
import os
import re
from collections.abc import Mapping, Sequence
from itertools import count
from os.path import realpath
from pathlib import Path
from typing import Any, NamedTuple, Self

RESULT_FILE = "result.json"
MAX_NAME_BYTES = 200
# What a batch writes beside its result folders.
_BATCH_FILES = ("summary.csv", "regions.csv", "index.html")
# What a result wrote, if it does not list its files.
_UNLISTED_FILES = re.compile(
    r"(result\.json|report\.html|regions\.geojson|objects\.parquet|objects\.csv|options/\w+\.\w+"
    r"|(objects|classes|tumour)(-\d+)?\.geojson|labels(-\d+)?\.tif"
    r"|maps/(tissue|classes|quality)(-\d+)?\.png)"
)
RECEIPT_FILE = ".receipt.json"
# Control characters, a name's bytes that are not UTF-8, and what Windows forbids.
_UNSAFE = re.compile(r'[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffd/\\:*?"<>|]')
_WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\.|$)", re.IGNORECASE)


class ResultIdentity(NamedTuple):
    """What a result is of. `hashes` are the SHA-256 of its slide, or of a case's crops.

    A server's result has a `job_id`, and may stand in place of the jobs that it `supersedes`. An
    earlier revision, or a rescan that waits, has an `aside`, which keeps it from the standing one.
    """

    assay: str
    method: str
    is_case: bool
    hashes: frozenset[str]
    job_id: str = ""
    supersedes: tuple[str, ...] = ()
    aside: str = ""

    @classmethod
    def of(cls, result: Mapping[str, Any]) -> Self:
        """From the content of a `result.json`."""
        images = result["slide"].get("crops", [result["slide"]])
        hashes = frozenset(image["sha256"] for image in images)
        method, is_case = result["provenance"]["method"], result["scope"] == "case"
        identity = cls(result["assay"], method, is_case, hashes)
        if not (standing := result.get("standing")):
            return identity
        job_id, aside = standing["job_id"], ""
        if standing["revision"] != standing["latest_revision"]:
            aside = f"{job_id} revision {standing['revision']}"
        elif standing["why_not"]:
            aside = job_id
        return identity._replace(job_id=job_id, supersedes=(*standing["supersedes"],), aside=aside)

    @classmethod
    def in_folder(cls, folder: Path) -> Self | None:
        """None unless the folder holds a readable result."""
        try:
            return cls.of(json.loads((folder / RESULT_FILE).read_bytes()))
        except (OSError, ValueError, KeyError, TypeError, AttributeError):
            return None

    def replaces(self, earlier: Self) -> bool:
        """A case that has gained or lost a crop is still that case."""
        if self.aside or earlier.aside not in ("", self.job_id, *self.supersedes):
            return self.aside == earlier.aside
        if earlier.job_id in self.supersedes:
            return True
        is_same_kind = self[:3] == earlier[:3]
        return is_same_kind and not self.hashes.isdisjoint(earlier.hashes)


def choose_folder(
    parent: Path,
    name: str,
    identity: ResultIdentity,
    *,
    inputs: Sequence[Path] = (),
    is_shared: bool = False,
    keep: Sequence[Path] = (),
) -> str:
    """The name of a result's folder in `parent`: its earlier result's, or else a free one.

    If another assay's result has the name, this one's assay is added to it, and else a hash.
    `is_shared` says that another input of the batch has this name too, so that the paths of
    `inputs` must tell them apart. No folder that holds one of `inputs` or `keep` is chosen.
    """
    stem = safe_name(name)
    facts = [name, identity.assay, identity.method, identity.is_case, *sorted(identity.hashes)]
    facts += filter(None, [identity.aside])
    by_path = f"{stem}-{_suffix(facts + sorted(map(realpath, inputs)))}"
    by_assay, candidates = f"{stem}-{safe_name(identity.assay)}", [by_path]
    if not is_shared:
        candidates.insert(0, f"{stem}-{_suffix(facts)}")
        if is_plain_name(name):
            candidates[:0] = name, by_assay
    # The suffix follows the pixels, so the earlier result of a case or a rescan may have any.
    suffixed = _suffixed_folders(parent, stem) if identity.is_case or identity.supersedes else []

    def is_own(candidate: str) -> bool:
        folder = realpath(parent / candidate)
        earlier = ResultIdentity.in_folder(Path(folder))
        if earlier is None or not identity.replaces(earlier):
            return False
        return not any(Path(realpath(path)).is_relative_to(folder) for path in (*inputs, *keep))

    def is_free(candidate: str) -> bool:
        if candidate == by_assay:
            first = ResultIdentity.in_folder(parent / name)
            if not first or first.assay == identity.assay or identity.aside:
                return False
        return not os.path.lexists(parent / candidate)

    numbered = (f"{by_path}-{number}" for number in count(2))
    return (
        next(filter(is_own, candidates + suffixed), None)
        or next(filter(is_free, candidates), None)
        or next(each for each in numbered if is_own(each) or is_free(each))
    )


def keep_users_files(earlier: Path, final: Path) -> None:
    """Move what Slidemeter did not write from a replaced result's folder into the new one."""
    try:
        listed = json.loads((earlier / RESULT_FILE).read_bytes()).get("files")
    except (OSError, ValueError, AttributeError):  # it is no result
        return

    def move(folder: Path) -> None:
        for path in sorted(folder.iterdir()):
            name = path.relative_to(earlier).as_posix()
            is_own = name in listed if listed else _UNLISTED_FILES.fullmatch(name)
            if name in ("maps", "options") and path.is_dir():
                move(path)
            elif not is_own and name != RECEIPT_FILE:
                target = final / name
                while os.path.lexists(target):  # the new result has taken its name
                    target = target.with_stem(f"{target.stem}-kept")
                target.parent.mkdir(exist_ok=True)
                path.rename(target)

    move(earlier)


def is_plain_name(name: str) -> bool:
    """Whether a result folder can have this name without a suffix."""
    return name == safe_name(name) and name.lower() not in _BATCH_FILES


def safe_name(name: str) -> str:
    """The nearest name that a file can have on every system."""
    shortened = _UNSAFE.sub("_", name).encode()[:MAX_NAME_BYTES].decode(errors="ignore")
    safe = shortened.strip(". ") or "slide"
    return f"_{safe}" if _WINDOWS_DEVICE.match(safe) else safe


def _suffix(facts: Sequence[object]) -> str:
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:8]


def _suffixed_folders(parent: Path, stem: str) -> list[str]:
    form = re.compile(re.escape(stem) + r"-[0-9a-f]{8}(-\d+)?")
    return sorted(path.name for path in parent.glob("*-*") if form.fullmatch(path.name))
