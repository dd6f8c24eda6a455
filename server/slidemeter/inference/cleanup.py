"""A model's clean-up steps, on its maps of nuclei."""

import numpy as np

import slidemeter_kernels as kernels
from slidemeter.inference.manifest import Model
from slidemeter.slides import Pixels


def cleaned_maps(maps: Pixels, model: Model) -> Pixels:
    """The foreground and the core map. A pixel that no step changes keeps its value."""
    maps = maps[:, :2]
    if not model.cleanup and model.classes[1] == "core":
        return maps
    foreground, second = (maps[:, i] >= 255 * level for i, level in enumerate(model.thresholds))
    cleaned = kernels.clean_up(foreground, model.cleanup_in_px(), second)
    maps = maps.copy()
    maps[:, 0] = np.where(cleaned == foreground, maps[:, 0], cleaned * np.uint8(255))
    if model.classes[1] == "boundary":
        maps[:, 1] = 255 - maps[:, 1]
    elif model.growth_um == 0:  # nothing grows, so the core is the whole
        maps[:, 1] = np.where(cleaned == foreground, maps[:, 1], maps[:, 0])
    return maps
