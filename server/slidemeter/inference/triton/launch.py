"""Installing the real tritonserver from NVIDIA's `nvidia-pytriton` wheel, and running it."""

import hashlib
import os
import platform
import shutil
import subprocess
import sys
import sysconfig
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import NoReturn

from platformdirs import user_cache_path

from slidemeter.errors import SlidemeterError, UsageError
from slidemeter.files import locked, writing_to
from slidemeter.inference.triton.config import INT8_CONFIG
from slidemeter_client.addresses import Address

TRITON_WHEEL = "nvidia-pytriton==0.7.0"
# Under NumPy 2, this Triton's Python backend gives empty outputs and no error.
NUMPY_WHEEL = "numpy==1.26.4"
CPU_INSTANCES = 2  # what Triton gives a model whose configuration does not say
_PYTHON = sysconfig.get_python_version()
_BACKEND = Path(__file__).with_name("backend.py")


def install() -> Path:
    """Install Triton into the user's cache, with our ONNX Runtime. Returns the folder."""
    _check_machine()
    runtime = f"onnxruntime=={_runtime_version()}"
    recipe = repr((sys.base_prefix, _PYTHON, runtime, TRITON_WHEEL, _BACKEND.read_text()))
    cache = user_cache_path("slidemeter")
    home = cache / f"triton-{hashlib.sha256(recipe.encode()).hexdigest()[:16]}"
    with writing_to(cache):
        cache.mkdir(parents=True, exist_ok=True)
        with locked(cache):
            if not (home / "installed").exists():
                print(f"Installing Triton into {home} (330 MB)", file=sys.stderr)
                _install(home, runtime)
    return home


def exec_triton(
    listen: Address, repository: Path, cores: int, tls: tuple[Path, Path] | None
) -> NoReturn:
    """Replace this process by a Triton that serves the repository."""
    if not listen.is_loopback or not listen.port:
        raise UsageError("this Triton takes no token, so --listen must be a fixed port on loopback")
    home = install()
    packages = _packages(home)
    arguments = [
        str(packages / "pytriton/tritonserver/bin/tritonserver"),
        f"--model-repository={repository.resolve()}",
        f"--backend-directory={home / 'backends'}",
        f"--grpc-address={str(listen).rpartition(':')[0]}",
        f"--grpc-port={listen.port}",
        f"--model-config-name={INT8_CONFIG}",
        "--allow-http=false",
        "--allow-metrics=false",
    ]
    if tls:
        cert, key = (file.resolve() for file in tls)
        arguments += [
            "--grpc-use-ssl=true",
            f"--grpc-server-cert={cert}",
            f"--grpc-server-key={key}",
        ]
    libraries = packages / "nvidia_pytriton.libs", sysconfig.get_config_var("LIBDIR")
    environment = {k: v for k, v in os.environ.items() if not k.startswith("PYTHON")} | {
        # The backend finds its packages by the first python3 on the path.
        "PATH": f"{home / 'env/bin'}:{os.environ.get('PATH', '')}",
        "LD_LIBRARY_PATH": ":".join(map(str, libraries)),
        "SLIDEMETER_INSTANCE_THREADS": str(max(cores // CPU_INSTANCES, 1)),
    }
    os.chdir(home)  # the backend imports from the working directory
    os.execve(arguments[0], arguments, environment)


def _install(home: Path, runtime: str) -> None:
    shutil.rmtree(home, ignore_errors=True)
    pip = [str(home / "env/bin/pip"), "install", "--quiet", "--disable-pip-version-check"]
    venv = [sys.executable, "-m", "venv", str(home / "env")]
    for command in (venv, [*pip, NUMPY_WHEEL, runtime], [*pip, "--no-deps", TRITON_WHEEL]):
        if subprocess.run(command, stdout=sys.stderr).returncode:
            raise SlidemeterError(f"Triton could not be installed: `{' '.join(command)}` failed")
    # Triton refuses a link to a backend's library.
    server, backends = _packages(home) / "pytriton/tritonserver", home / "backends"
    shutil.copytree(server / "backends/python", backends / "python")
    stub = server / "python_backend_stubs" / _PYTHON / "triton_python_backend_stub"
    shutil.copy(stub, backends / "python")
    (backends / "onnxruntime").mkdir()
    shutil.copy(_BACKEND, backends / "onnxruntime/model.py")
    (home / "installed").touch()


def _check_machine() -> None:
    is_supported = (sys.platform, platform.machine()) == ("linux", "x86_64")
    libpython = Path(sysconfig.get_config_var("LIBDIR") or "", f"libpython{_PYTHON}.so.1.0")
    if not (is_supported and _PYTHON in ("3.11", "3.12") and libpython.exists()):
        raise UsageError(
            "this needs Linux on x86-64, and Python 3.11 or 3.12 with its shared library; "
            "elsewhere, use NVIDIA's Triton container"
        )


def _runtime_version() -> str:
    try:
        return version("onnxruntime-gpu")
    except PackageNotFoundError:
        return version("onnxruntime")


def _packages(home: Path) -> Path:
    return home / f"env/lib/python{_PYTHON}/site-packages"
