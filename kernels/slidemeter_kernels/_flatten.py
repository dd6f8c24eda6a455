"""Transparent pixels, laid over white."""

import numpy as np

from slidemeter_kernels._compile import Array, kernel


def over_white(rgba: Array, premultiplied: bool) -> Array:
    """RGB from uint8 `rgba` laid over white, whose colours may be `premultiplied` by alpha."""
    samples = np.ascontiguousarray(rgba).reshape(-1).view()
    samples.flags.writeable = False  # one signature, whoever owns the memory
    return _over_white(samples, premultiplied).reshape(*rgba.shape[:2], 3)


@kernel
def _over_white(rgba: Array, premultiplied: bool) -> Array:
    rgb = np.empty(len(rgba) // 4 * 3, np.uint8)
    for pixel in range(len(rgba) // 4):
        alpha = rgba[4 * pixel + 3]
        for channel in range(3):
            level = rgba[4 * pixel + channel]
            shown = np.uint16(level * (255 if premultiplied else alpha) + 127) // np.uint16(255)
            rgb[3 * pixel + channel] = min(np.uint8(shown), alpha) + (255 - alpha)
    return rgb
