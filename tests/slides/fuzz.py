"""Damage small files at random, and report whatever is not a clean refusal.

Run it by hand, outside CI: `python tests/slides/fuzz.py FOLDER SECONDS [SEED]`. Each file that
fails is kept in FOLDER, to be made a test in test_damage.py.
"""

import faulthandler
import os
import resource
import sys
import time
import traceback
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image

from slidemeter import InputError
from slidemeter.slides import Box, Grid, Scale, find_slides, open_slide, resolve_scale
from slidemeter.slides.drawn import draw_tissue
from slidemeter.slides.profile import icc_profile

MOST_BYTES = 6 * 2**30
MOST_SECONDS_A_FILE = 30


def write_sound_files(folder):
    rgb = draw_tissue(96, 80).rgb
    for suffix in ("png", "jpg", "bmp", "webp", "jp2"):
        Image.fromarray(rgb).save(folder / f"a.{suffix}", dpi=(9e4, 9e4))
    scale = {"resolution": (4e4, 4e4), "resolutionunit": "centimeter"}
    tifffile.imwrite(folder / "strips.tif", rgb, rowsperstrip=16, **scale)
    tifffile.imwrite(folder / "tiles.tif", rgb, tile=(32, 32), **scale)
    aperio = {"description": "Aperio Image Library\n|MPP = 0.25", "metadata": None}
    tifffile.imwrite(folder / "a.svs", rgb, tile=(32, 32), compression="jpeg", **aperio)
    planes, axes = np.moveaxis(rgb, 2, 0), {"axes": "CYX", "PhysicalSizeX": 0.25, "unit": "um"}
    tifffile.imwrite(folder / "imagej.tif", planes, imagej=True, metadata=axes)
    tifffile.imwrite(folder / "c.ome.tif", planes, photometric="minisblack", metadata=axes)
    with tifffile.TiffWriter(folder / "pyramid.ome.tif") as tiff:
        tiff.write(rgb, subifds=1, tile=(32, 32), compression="zstd", **scale)
        tiff.write(rgb[:64:2, :64:2], subfiletype=1, tile=(32, 32), compression="zstd", **scale)
    if data := os.environ.get("SLIDEMETER_DATA"):
        level = Path(data, "faults/padded-dicom/padded/level-3.dcm")
        (folder / "a.dcm").write_bytes(level.read_bytes())


def damaged(content, random):
    """Mostly in the first and last bytes, where the headers are."""
    content = bytearray(content)
    for _ in range(random.integers(1, 4)):
        offset = int(random.exponential(300)) % len(content)
        at = offset if random.random() < 0.7 else len(content) - 1 - offset
        value = random.choice([0, 1, 3, 127, 255, random.integers(256)])
        count = random.choice([1, 1, 1, 2, 4])
        content[at : at + count] = bytes([value] * count)
    return content[: random.integers(len(content))] if random.random() < 0.05 else content


def read(path):
    (found,) = find_slides([path])
    slide = open_slide(found)
    for mpp in (0.25, 1.0):
        grid = Grid(slide, Scale(0.25, 0.25, ""), mpp)
        box = Box(0, 0, min(grid.height, 99), min(grid.width, 99))
        assert grid.for_reading([box]).read(box).shape == (box.height, box.width, 3)
    icc_profile(slide)
    resolve_scale(slide.stated_scale, None)


def main(folder, seconds, seed=0):
    resource.setrlimit(resource.RLIMIT_AS, (MOST_BYTES, MOST_BYTES))
    sound, trial = Path(folder, "sound"), Path(folder, "trial")
    for each in (sound, trial):
        each.mkdir(parents=True, exist_ok=True)
    write_sound_files(sound)
    files, random = sorted(sound.iterdir()), np.random.default_rng(int(seed))
    seen, count, end = set(), 0, time.monotonic() + float(seconds)
    while time.monotonic() < end:
        source, count = files[count % len(files)], count + 1
        (path := trial / source.name).write_bytes(damaged(source.read_bytes(), random))
        faulthandler.dump_traceback_later(MOST_SECONDS_A_FILE, exit=True)
        try:
            read(path)
        except InputError:
            pass
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            own = [each for each in frames if "slidemeter" in each.filename] or frames
            if (place := (Path(own[-1].filename).name, own[-1].lineno, type(error))) not in seen:
                seen.add(place)
                print(path.rename(Path(folder, f"{count}-{path.name}")), place, error, flush=True)
        path.unlink(missing_ok=True)
    print(f"{count:,} files, {len(seen)} kinds of failure")


if __name__ == "__main__":
    main(*sys.argv[1:])
