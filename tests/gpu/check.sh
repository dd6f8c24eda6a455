#!/bin/sh
# `make gpu-check`: parity, compute-sanitizer and speed, on a real GPU. It installs nothing.
set -eu
export PYTHONPATH="$PWD/kernels:$PWD/tests${PYTHONPATH:+:$PYTHONPATH}"
export NUMBA_CACHE_DIR="$PWD/build/numba" NUMBA_ENABLE_CUDASIM=0
small=tests/gpu/test_small_inputs.py

# Python reads no .pth file on PYTHONPATH, and numba-cuda takes over from Numba's own CUDA by one.
mkdir -p build/gpu-check
echo 'import _numba_cuda_redirector' > build/gpu-check/sitecustomize.py
PYTHONPATH="$PWD/build/gpu-check:$PYTHONPATH"

"$PYTHON" -c 'import numpy, sys
sys.exit(numpy.lib.NumpyVersion(numpy.__version__) >= "2.5.0" and "numba-cuda needs NumPy below 2.5")'
"$PYTHON" -c 'import cupy; print(cupy.cuda.runtime.getDeviceProperties(0)["name"].decode())'
"$PYTHON" -m pytest -q -m cuda $small tests/gpu/test_large_inputs.py
"$PYTHON" bench/gpu_kernels.py

command -v compute-sanitizer || { echo "compute-sanitizer is not on the PATH" >&2; exit 1; }
# CuPy's pool hands out parts of larger blocks, in which an overrun would go unseen.
compute-sanitizer --tool memcheck --error-exitcode 1 --report-api-errors no "$PYTHON" -c '
import sys, cupy, pytest
cupy.cuda.set_allocator(None)
sys.exit(pytest.main(sys.argv[1:]))' -q -m cuda $small
