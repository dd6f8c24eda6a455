"""What the simulator cannot show: that kernels compile, and that CuPy has what the host calls."""

import ast
import inspect
import os
import pickle
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from support import masks
from support.references import THRESHOLDS, random_maps

pytestmark = pytest.mark.cuda


def sources(cuda):
    return [path.read_text() for path in Path(cuda.__file__).parent.glob("*.py")]


def test_every_kernel_compiles_to_a_cubin_for_the_arguments_it_gets(cuda, launches):
    maps = random_maps(0, (16, 16))
    cuda.label(masks.blobs(1, (9, 12)))
    shapes = cuda.separate_instances(maps, THRESHOLDS, 1, 2)
    cuda.measure_shapes(shapes)
    cuda.find_peaks(*maps, 120, 2.5)
    cuda.tally(np.zeros(3), np.zeros(3), 1, 1)
    calls = [(k.compiled.fn.__module__, k.compiled.fn.__name__, given) for k, given in launches]
    done = subprocess.run(
        [sys.executable, Path(__file__).with_name("compile_for_sm_90.py")],
        input=pickle.dumps(calls),
        stdout=subprocess.PIPE,
        env=os.environ | {"NUMBA_ENABLE_CUDASIM": "0"},
        check=True,
    )
    compiled = pickle.loads(done.stdout)
    declared = re.findall(r"@Kernel\ndef (\w+)", "".join(sources(cuda)))
    assert {name for name, _, _ in compiled} == set(declared)
    for name, ptx, cubin in compiled:
        assert cubin.startswith(b"\x7fELF")
        if name == "_measure":  # a fused multiply-add would round otherwise than the CPU
            assert "fma." not in ptx


def test_cupy_has_every_function_and_keyword_that_the_host_code_uses(cuda):
    import cupy

    nodes = [node for source in sources(cuda) for node in ast.walk(ast.parse(source))]
    calls = [n for n in nodes if isinstance(n, ast.Call) and ast.unparse(n.func).startswith("xp.")]
    assert len(calls) > 30
    for call in calls:
        function = cupy
        for name in ast.unparse(call.func).split(".")[1:]:
            function = getattr(function, name)
        if inspect.isfunction(function):
            inspect.signature(function).bind(*call.args, **{k.arg: k for k in call.keywords})
