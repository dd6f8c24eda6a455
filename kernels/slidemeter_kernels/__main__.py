"""`python -m slidemeter_kernels` compiles the kernels into the package. A wheel's build runs it."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import slidemeter_kernels as kernels
from slidemeter_kernels._compile import KERNELS
from slidemeter_kernels._machine_code import FAMILY, SHIPPED, runs_shipped_code, write


def call_every_kernel() -> None:
    """With each type of argument that Slidemeter gives it. Numba compiles what it is asked for."""
    image, maps = np.ones((4, 4), np.uint8), np.full((1, 2, 4, 4), 255, np.uint8)
    shapes = kernels.separate_tiles(maps, [(0, 0)], (0.5, 0.5), 2, 1)
    kernels.merge_overlapping(shapes.take(np.arange(1)))
    kernels.pool_cells(shapes, maps, 1, [0, 0], [0, 0, 1, 1])
    kernels.fill_polygons(kernels.trace_outlines(shapes))
    for kind in (np.uint8, np.int32, np.uint32):
        kernels.paint(shapes, np.ones(1), image.astype(kind))
        kernels.measure_labels(image.astype(kind))
    lifter = kernels.RingLifter(is_list=True)
    list(lifter.features([b'[{"coordinates": [[[0, 0], [1, 0], [0, 1], [0, 0]]]}]']))
    lifter.rings.traits(np.arange(1))
    kernels.find_peaks(image, image, 1, 1)
    kernels.tally(image, image, 2, 2)
    kernels.within_distance(image, 1)
    rgb = kernels.over_white(np.ones((4, 4, 4), np.uint8), premultiplied=False)
    kernels.resample(rgb, kernels.area_taps(0, 2, 2), kernels.area_taps(0, 2, 2))
    kernels.recolour(rgb, kernels.colour_table(kernels.table_colours()))


def main() -> None:
    if sys.argv[1:]:
        call_every_kernel()
        for kernel in KERNELS:
            for signature, compiled in kernel.overloads.items():
                write(compiled, Path(sys.argv[1], kernel._cache.shipped_file(signature).name))
    elif runs_shipped_code() and not SHIPPED.exists():
        shutil.rmtree(SHIPPED.parent, ignore_errors=True)
        SHIPPED.parent.mkdir()
        # Numba takes its target from the environment, as it is imported.
        target = {"NUMBA_CPU_NAME": FAMILY, "NUMBA_CPU_FEATURES": ""}
        with tempfile.TemporaryDirectory(dir=SHIPPED.parent) as scratch:
            command = sys.executable, "-m", "slidemeter_kernels", Path(scratch, "code")
            others = {k: v for k, v in os.environ.items() if not k.startswith("NUMBA_")}
            subprocess.run(command, env=others | target | {"NUMBA_CACHE_DIR": scratch}, check=True)
            Path(scratch, "code").rename(SHIPPED)


if __name__ == "__main__":
    main()
