"""Matching two sets of points one to one."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def paired(
    first: NDArray[Any], second: NDArray[Any], furthest: float
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Indices of as many pairs within `furthest` as there can be, and of those the closest."""
    from scipy import sparse, spatial  # slow to import
    from scipy.sparse.csgraph import min_weight_full_bipartite_matching

    if not (len(first) and len(second)):
        return np.empty(0, np.intp), np.empty(0, np.intp)
    trees = spatial.KDTree(first), spatial.KDTree(second)
    near = trees[0].sparse_distance_matrix(trees[1], furthest, output_type="ndarray")
    # Each point may also go without, at a cost above that of any chain of swaps.
    own = np.arange(len(first))
    costs = np.append(1 + near["v"] / furthest, np.full(len(first), 1000.0))
    places = np.append(near["i"], own), np.append(near["j"], len(second) + own)
    rows, columns = min_weight_full_bipartite_matching(sparse.csr_matrix((costs, places)))
    return rows[columns < len(second)], columns[columns < len(second)]
