"""Where the kernels' machine code is kept: in this package, or in the user's cache folder.

The package's is compiled as the wheel is built, for a whole family of CPUs. Whatever it lacks, as
under another Python or Numba, is compiled at first use and goes to the user's cache.
"""

import hashlib
import os
import pickle
import platform
import secrets
import sys
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, codegen, compiler, serialize
from numba.core.runtime import rtsys

PACKAGE = Path(__file__).parent
IS_X86 = platform.machine().lower() in ("x86_64", "amd64")
FAMILY = "x86-64-v3" if IS_X86 else "generic"
_FAMILY_NEEDS = "+avx +avx2 +bmi +bmi2 +f16c +fma +lzcnt +movbe +popcnt +sse4.2" if IS_X86 else ""


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


# All of the source counts, since a kernel takes in functions from other files.
_VERSION = _digest(
    [path.read_bytes() for path in sorted(PACKAGE.rglob("*.py"))],
    (numba.__version__, sys.implementation.cache_tag),
    (sys.platform, platform.machine()),
)
SHIPPED = PACKAGE / "compiled" / _VERSION


@cache
def runs_shipped_code() -> bool:
    """Whether this CPU is of the `FAMILY`. A user who names a CPU to Numba gets code for that."""
    features = codegen.get_host_cpu_features().split(",")
    is_chosen = numba.config.CPU_NAME not in (None, FAMILY)
    return not is_chosen and {*_FAMILY_NEEDS.split()} <= {*features}


@cache
def users_folder() -> Path:
    root = numba.config.CACHE_DIR or import_module("platformdirs").user_cache_dir("slidemeter")
    return Path(root) / f"kernels-{_VERSION}"


class MachineCode(caching.NullCache):  # type: ignore[misc]
    """One kernel's code, in a file for each of its signatures. Numba's dispatcher asks it.

    Numba's own cache fits one model of CPU, and imports the whole compiler before it reads a file.
    """

    def __init__(self, name: str) -> None:
        self._name = name

    def load_overload(self, signature: Any, context: Any) -> Any:
        shipped = [self.shipped_file(signature)] if runs_shipped_code() else []
        for file in *shipped, self._users_file(signature, context.codegen()):
            with suppress(OSError, EOFError, pickle.UnpicklingError):
                stored = pickle.loads(file.read_bytes())
                rtsys.initialize(context)
                return compiler.CompileResult._rebuild(context, *stored)
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):  # a read-only home costs the cache and nothing else
            write(compiled, self._users_file(signature, compiled.codegen))

    def shipped_file(self, signature: Any) -> Path:
        return SHIPPED / f"{self._name}-{_digest(signature)}"

    def _users_file(self, signature: Any, target: Any) -> Path:
        return users_folder() / f"{self._name}-{_digest(signature, target.magic_tuple())}"


def write(compiled: Any, file: Path) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    unfinished = file.with_name(f".{secrets.token_hex(8)}")
    try:
        unfinished.write_bytes(serialize.dumps(compiled._reduce()))
        os.replace(unfinished, file)
    finally:
        unfinished.unlink(missing_ok=True)
