"""CPU seconds per mm² of InstanSeg's forward pass on one thread. Runs in the peers' environment.

The weights are random, which costs the same. Nothing is read, overlapped or post-processed.
"""

import json
import statistics
import time

import torch
from instanseg.utils.models.InstanSeg_UNet import InstanSeg_UNet

TILE_PX = 512
MPP = 0.5
SETTINGS = {
    "fp32": (torch.contiguous_format, False),
    "fp32, channels-last": (torch.channels_last, False),
    "bf16, channels-last": (torch.channels_last, True),
}


def cost(layout, is_bfloat16):
    network = InstanSeg_UNet(3, [[2, 2, 1]], layers=[256, 128, 64, 32])
    network = network.eval().to(memory_format=layout)
    tile = torch.rand(1, 3, TILE_PX, TILE_PX).to(memory_format=layout)
    seconds = []
    with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16, enabled=is_bfloat16):
        for _ in range(4):
            start = time.process_time()
            network(tile)
            seconds.append(time.process_time() - start)
    return statistics.median(seconds[1:]) / (TILE_PX * MPP / 1000) ** 2


torch.set_num_threads(1)
if torch.backends.cpu.get_cpu_capability() == "AVX2":  # which only emulates bf16, very slowly
    del SETTINGS["bf16, channels-last"]
print(json.dumps({name: cost(*setting) for name, setting in SETTINGS.items()}))
