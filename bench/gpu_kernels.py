"""The CUDA kernels against CuPy's and cuCIM's, on a dense 8192² mask that is on the GPU."""

from importlib.util import find_spec

import cupy
import numpy as np
from cupyx.profiler import benchmark
from cupyx.scipy import ndimage

import slidemeter_kernels as kernels
from support import masks

mask = cupy.asarray(masks.nuclei(8192) > 0)


def seconds(work, repeats=30):
    return float(np.median(benchmark(work, n_repeat=repeats, n_warmup=1).gpu_times))


measuring, labelling = seconds(lambda: kernels.measure(mask)), seconds(lambda: kernels.label(mask))
theirs = seconds(lambda: ndimage.label(mask, np.ones((3, 3))))
print(
    f"{len(kernels.measure(mask)['area']):,} objects\n",
    "| Measure | Result | Target |\n|---|---|---|",
    sep="\n",
)
print(f"| `measure`, which labels too | {mask.size / measuring / 1e9:.1f} Gpx/s | ≥ 20 |")
print(f"| `label`, to an image | {mask.size / labelling / 1e9:.1f} Gpx/s | |")
print(f"| `measure` against CuPy's `label` alone | {theirs / measuring:.2f}× | ≥ 1× |")
if find_spec("cucim"):
    from cucim.skimage.measure import label, regionprops_table

    # Its solidity takes a call for each object, so both get a corner of the mask.
    corner, properties = mask[:2048, :2048].copy(), ("area", "eccentricity", "solidity")
    theirs = seconds(lambda: regionprops_table(label(corner), properties=properties), 1)
    ratio = theirs / seconds(lambda: kernels.measure(corner))
    print(f"| `measure` against cuCIM, on 2048² | {ratio:.0f}× | ≥ 20× |")
