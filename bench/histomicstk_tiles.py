"""CPU seconds per mm² of HistomicsTK's nucleus detection at 40x. Runs in the peers' environment.

The parameters are its command's defaults. Start-up, reading and features are left out.
"""

import sys
import time
from pathlib import Path

import histomicstk
import large_image
import numpy as np
from histomicstk.cli.utils import CLIArgumentParser
from histomicstk.segmentation.nuclear import detect_tile_nuclei

TILE_PX = 1000
MPP = 0.25

# Importing it chooses memcached, which would be looked for on the network.
large_image.config.setConfig("cache_backend", "python")
description = Path(histomicstk.__file__).parent / "cli/NucleiDetection/NucleiDetection.xml"
defaults = CLIArgumentParser(str(description)).parse_args(["unread", "unwritten"])


def detect(rgb):
    sizes = dict.fromkeys(("width", "height", "gwidth", "gheight"), TILE_PX)
    tile = {"tile": rgb, "gx": 0, "gy": 0, "tile_overlap": {"left": 0}, **sizes}
    return len(detect_tile_nuclei(tile, defaults))


pixels = np.load(sys.argv[1])
corners = range(0, len(pixels), TILE_PX)
tiles = [pixels[y : y + TILE_PX, x : x + TILE_PX] for y in corners for x in corners]
detect(tiles[0])
start = time.process_time()
assert sum(map(detect, tiles)), "it found no nucleus"
print((time.process_time() - start) / (len(tiles) * (TILE_PX * MPP / 1000) ** 2))
