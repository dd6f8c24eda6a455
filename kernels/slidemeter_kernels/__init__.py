"""Compiled kernels that find and measure objects. Arrays in, arrays out, in pixels.

Arrays are indexed row, then column. Every CPU kernel releases the GIL. Given CuPy arrays, those
that the `cuda` package also has run on the GPU and return CuPy arrays.
"""

from slidemeter_kernels._cleanup import CLEANUP_STEPS, clean_up, cleanup_reach
from slidemeter_kernels._components import (
    components,
    label,
    merge_overlapping,
    merge_with_sums,
    pieces,
)
from slidemeter_kernels._flatten import over_white
from slidemeter_kernels._geojson import RingLifter
from slidemeter_kernels._measure import measure, measure_labels, measure_shapes
from slidemeter_kernels._outlines import Outlines, trace_outlines
from slidemeter_kernels._points import (
    Peaks,
    find_peaks,
    find_peaks_in_tiles,
    tally,
    within_distance,
)
from slidemeter_kernels._polygons import fill_polygons
from slidemeter_kernels._pool import pool_cells
from slidemeter_kernels._recolour import colour_table, recolour, table_colours
from slidemeter_kernels._resample import Taps, area_taps, cubic_taps, resample
from slidemeter_kernels._rings import Rings
from slidemeter_kernels._runs import label_runs, mask_runs, paint
from slidemeter_kernels._separate import separate_instances, separate_tiles
from slidemeter_kernels._shapes import Shapes

__all__ = [
    "CLEANUP_STEPS",
    "Outlines",
    "Peaks",
    "RingLifter",
    "Rings",
    "Shapes",
    "Taps",
    "area_taps",
    "clean_up",
    "cleanup_reach",
    "colour_table",
    "components",
    "cubic_taps",
    "fill_polygons",
    "find_peaks",
    "find_peaks_in_tiles",
    "label",
    "label_runs",
    "mask_runs",
    "measure",
    "measure_labels",
    "measure_shapes",
    "merge_overlapping",
    "merge_with_sums",
    "over_white",
    "paint",
    "pieces",
    "pool_cells",
    "recolour",
    "resample",
    "separate_instances",
    "separate_tiles",
    "table_colours",
    "tally",
    "trace_outlines",
    "within_distance",
]
