"""CPU seconds per mm² of the paper's way: OpenSlide's tiles, our model in fp32, scikit-image.

It does less than Slidemeter: tiles have no halo, touching nuclei stay one, and nothing is checked
or written.
"""

import sys
import time

import numpy as np
import openslide
from PIL import Image
from skimage.measure import label, regionprops_table

from slidemeter.inference.embedded import EmbeddedRunner
from slidemeter.pipeline.settings import Settings
from slidemeter.slides.drawn import MPP

TILE_PX = 1024

(model,) = Settings(precision="fp32").load_models()
runner = EmbeddedRunner(model)
slide = openslide.OpenSlide(sys.argv[1])


def measure(corner):
    tile = slide.read_region(corner, 0, (TILE_PX, TILE_PX)).convert("RGB")
    foreground = runner.run(np.asarray(tile.reduce(round(model.mpp / MPP))))[0]
    enlarged = Image.fromarray(foreground).resize(tile.size, Image.Resampling.BILINEAR)
    labels = label(np.asarray(enlarged) > 255 * model.thresholds[0])
    return len(regionprops_table(labels, properties=("area", "eccentricity", "solidity"))["area"])


across, down = (range(0, side - TILE_PX + 1, TILE_PX) for side in slide.dimensions)
first, *corners = [(x, y) for y in down for x in across]
measure(first)
start = time.process_time()
assert sum(map(measure, corners)), "it found no nucleus"
print((time.process_time() - start) / (len(corners) * (TILE_PX * MPP / 1000) ** 2))
