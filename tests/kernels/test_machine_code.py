"""Compiled code is kept, and no kernel is left out of what the wheel's build compiles."""

import numpy as np
import pytest

from slidemeter_kernels import _compile, _machine_code
from slidemeter_kernels.__main__ import call_every_kernel


def doubled(values):
    return 2 * values[0]


@pytest.fixture
def first_call(tmp_path, monkeypatch):
    """Call a kernel as a new process would. Returns whether it had to be compiled."""
    monkeypatch.setattr(_machine_code, "users_folder", lambda: tmp_path / "cache")
    monkeypatch.setattr(_machine_code, "SHIPPED", tmp_path / "shipped")
    monkeypatch.setattr(_compile, "KERNELS", [])

    def call(kind=np.int64):
        kernel = _compile.kernel(doubled)
        assert kernel(np.array([21], kind)) == 42
        return bool(kernel.stats.cache_misses)

    return call


def test_each_type_of_argument_is_compiled_once(first_call):
    kinds = np.int64, np.int64, np.float32, np.float32
    assert [first_call(kind) for kind in kinds] == [True, False, True, False]


def test_a_cut_file_is_compiled_again(first_call, tmp_path):
    first_call()
    (file,) = (tmp_path / "cache").iterdir()
    file.write_bytes(file.read_bytes()[:500])
    assert [first_call(), first_call()] == [True, False]


def test_a_cache_that_cannot_be_written_costs_only_time(first_call, tmp_path):
    (tmp_path / "cache").touch()
    assert [first_call(), first_call()] == [True, True]


def test_shipped_code_is_only_for_its_family_of_cpus(first_call, tmp_path, monkeypatch):
    first_call()
    (kernel,), (file,) = _compile.KERNELS, (tmp_path / "cache").iterdir()
    (tmp_path / "shipped").mkdir()
    file.rename(kernel._cache.shipped_file(kernel.signatures[0]))
    monkeypatch.setattr(_machine_code, "runs_shipped_code", lambda: True)
    assert not first_call()
    monkeypatch.setattr(_machine_code, "runs_shipped_code", lambda: False)
    assert first_call()


def test_the_build_calls_every_kernel():
    call_every_kernel()
    codes = [kernel.py_func.__code__ for kernel in _compile.KERNELS]
    inner = {name for code in codes for name in code.co_names}
    uncalled = {kernel.__name__ for kernel in _compile.KERNELS if not kernel.signatures}
    assert uncalled <= inner
