"""Writing a model folder that `--model` and Triton take as it is."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from slidemeter.errors import UsageError
from slidemeter.files import locked, staging_in
from slidemeter.inference.manifest import INT8_FILE, NETWORK_FILE
from slidemeter.inference.manifest_file import MANIFEST_FILE, load_model, manifest_text
from slidemeter.inference.triton.config import triton_configs


def write_model(folder: Path, graph: bytes, int8: bytes | None = None, **fields: Any) -> Path:
    """Write a network, its manifest and Triton's configuration. `fields` are the manifest's."""
    files = {NETWORK_FILE: graph}
    if int8:
        files[INT8_FILE], fields["int8_of_sha256"] = int8, hashlib.sha256(graph).hexdigest()
    _write(folder, files | {MANIFEST_FILE: manifest_text(**fields).encode()})
    _write(
        folder, {name: text.encode() for name, text in triton_configs(load_model(folder)).items()}
    )
    return folder


def require_unused(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UsageError(f"--out {folder} exists already; name a new folder")


@contextmanager
def new_folder(folder: Path) -> Iterator[Path]:
    """A hidden folder to fill, which then becomes `folder`. It never replaces anything."""
    folder = folder.resolve()
    require_unused(folder)
    with staging_in(folder.parent) as staging:
        yield staging.folder
        with locked(folder.parent):
            require_unused(folder)
            staging.publish(folder.name)


def _write(folder: Path, files: dict[str, bytes]) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
