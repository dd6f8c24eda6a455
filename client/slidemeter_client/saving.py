"""A fetched result's folder. It replaces the same slide's earlier result, and nothing else."""

import hashlib
import json
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import chain, count
from pathlib import Path
from typing import Any

from slidemeter_client.errors import ClientError, SavingError

_UNUSABLE = re.compile(
    r'[\x00-\x1f\x7f/\\:*?"<>|]|^[. ]|[. ]$|^(?=(con|prn|aux|nul|com\d|lpt\d)(\.|$))', re.IGNORECASE
)


@contextmanager
def staged(out: Path) -> Iterator[Path]:
    # Not from tempfile, whose private permissions a result would keep on Windows.
    root = out / f".fetching-{uuid.uuid4().hex}"
    try:
        (root / "new").mkdir(parents=True)
        yield root / "new"
    except OSError as error:
        raise SavingError(f"cannot write to {out}: {error.strerror}") from error
    finally:
        shutil.rmtree(root, ignore_errors=True)


def place_of(name: str, folder: Path) -> Path:
    """Where a file that the server names goes."""
    if any(not part or _UNUSABLE.search(part) for part in name.split("/")):
        raise ClientError(f"the server names an unsafe file: {name!r}")
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    return folder / name


def publish(folder: Path, name: str) -> Path:
    out, identity = folder.parent.parent, _identity(folder)
    usable = _UNUSABLE.sub("_", name.encode()[:200].decode(errors="ignore")) or "slide"
    suffixed = f"{usable}-{hashlib.sha256(repr((name, identity)).encode()).hexdigest()[:8]}"
    names = [name, suffixed] if usable == name else [suffixed]
    own = [each for each in names if _identity(out / each) == identity]
    for each in chain(own, names, (f"{suffixed}-{number}" for number in count(2))):
        if os.path.lexists(final := out / each):
            if _identity(final) != identity:
                continue
            earlier = final.rename(folder.with_name("old"))
            try:
                return folder.rename(final)
            except OSError:
                shutil.move(earlier, final)
                raise
        return folder.rename(final)
    raise AssertionError("the names have no end")


def _identity(folder: Path) -> Any:
    with suppress(OSError, ValueError, KeyError, TypeError):
        result = json.loads((folder / "result.json").read_bytes())
        hashes = sorted(i["sha256"] for i in result["slide"].get("crops", [result["slide"]]))
        return result["assay"], result["scope"] == "case", hashes
    return str(folder)
