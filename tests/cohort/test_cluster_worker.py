"""A cluster's worker refuses what it would score otherwise than the caller."""

import shutil
import subprocess
import sys
from dataclasses import replace

import pytest

from slidemeter import UsageError
from slidemeter.cohort import BatchItem
from slidemeter.cohort.recipe import recipe_of
from slidemeter.cohort.worker import Brief, UnsharedInputError, Worker, portable, stamp_of
from slidemeter.errors import DeviceError
from slidemeter.inference.manifest import REPOSITORY
from slidemeter.pipeline.settings import Settings
from slidemeter.results.publishing import OutputFolder
from slidemeter_client.cohorts import Input
from slidemeter_client.slide_sheets import SlideRow


def brief_of(settings, scratch):
    return Brief(portable(settings), recipe_of(settings), False, scratch, 600)


def test_a_model_that_is_not_the_callers(tmp_path):
    model = shutil.copytree(REPOSITORY / "nuclei", tmp_path / "own")
    brief = brief_of(Settings(models=(model,)), tmp_path)
    manifest = model / "model.toml"
    manifest.write_text(manifest.read_text().replace('limits = "', 'limits = "Other. '))
    with pytest.raises(UsageError, match="differs from this machine in its models"):
        Worker(brief, 1).ready()


def test_an_output_that_is_not_shared(tmp_path):
    with pytest.raises(UsageError, match="does not share --out"):
        Worker(brief_of(Settings(), tmp_path / "absent"), 1).ready()


def test_a_cpu_does_not_stand_in_for_the_batchs_gpus(tmp_path):
    brief = replace(brief_of(Settings(device="cpu"), tmp_path), on_gpus=True)
    with pytest.raises(DeviceError, match="no GPU"):
        Worker(brief, 1).ready()


def test_an_input_that_is_not_the_callers(crop, tmp_path):
    worker = Worker(brief_of(Settings(models=(REPOSITORY / "nuclei",)), tmp_path), 1)
    worker.ready()
    item = BatchItem(0, Input((SlideRow(crop()),)), OutputFolder(tmp_path / "out", "crop"))
    stamp = stamp_of(item)
    assert worker.score(item, stamp, "first").folder == tmp_path / "first/result"
    crop(side=400)
    with pytest.raises(UnsharedInputError):
        worker.score(item, stamp, "second")


def test_a_worker_that_hangs_ends_itself(crop, tmp_path):
    """It waits for a lock that its own process holds."""
    script = """
import sys
from pathlib import Path
from slidemeter.cohort import BatchItem, recipe, worker
from slidemeter.files import locked
from slidemeter.pipeline.scorer import Scorer
from slidemeter.pipeline.settings import Settings
from slidemeter_client.cohorts import Input, SlideRow

Scorer(Settings())  # so that loading is quick
slide, scratch = map(Path, sys.argv[1:])
hung = worker.Worker(worker.Brief(Settings(), recipe.recipe_of(Settings()), True, scratch, 1), 1)
hung.ready()
item = BatchItem(0, Input((SlideRow(slide),)), None)
with locked(scratch):
    hung.score(item, worker.stamp_of(item), ".")
"""
    command = [sys.executable, "-c", script, crop(), tmp_path]
    done = subprocess.run(command, capture_output=True, timeout=120)
    assert (done.returncode, b"Timeout" in done.stderr) == (1, True)
