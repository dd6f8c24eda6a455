"""What more cores cannot speed up: all of the calling thread's CPU time, and the other threads'
time with the GIL, which py-spy samples. One thread scores, so that none waits while it holds it."""

import json
import re
import sys
import threading
import time
from pathlib import Path

from harness import OUT, WORK, output_of, report
from slidemeter.inference.embedded import EmbeddedRunner
from slidemeter.pipeline.detectors.artefacts import ARTEFACT_MODEL
from slidemeter.pipeline.scorer import Scorer
from slidemeter.pipeline.settings import Settings
from slidemeter.results.publishing import OutputFolder
from slides import ASSAY_MM2, slide_of

SAMPLES_PER_S = 400


def serial_share(peers):
    stacks, spy = WORK / "gil-stacks.txt", Path(peers).with_name("py-spy")
    options = "--gil", "--threads", "--nonblocking", "--format", "raw", "--rate", SAMPLES_PER_S
    for assay, area_mm2 in ASSAY_MM2.items():
        probe = sys.executable, __file__, assay, slide_of(1, assay), slide_of(area_mm2, assay)
        printed = output_of(spy, "record", *options, "--output", stacks, "--", *probe)
        run = json.loads(next(line for line in printed.splitlines() if line.startswith("{")))
        sampled = re.findall(r"^thread \((\w+)\).* (\d+)$", stacks.read_text(), re.MULTILINE)
        assert sampled, "py-spy took no sample"
        gil_s = sum(int(n) for thread, n in sampled if int(thread, 0) in run["threads"])
        gil_s, rest_s = gil_s / SAMPLES_PER_S, run["cpu_s"] - run["network_s"]
        serial_s = run["alone_s"] + gil_s
        report(
            f"Serial share, {assay}, {area_mm2:g} mm²",
            f"{serial_s / rest_s:.1%} of {rest_s:.2f} CPU s without the network (alone "
            f"{run['alone_s']:.2f} s, GIL {gil_s:.2f} s); {serial_s / run['cpu_s']:.1%} with it",
            "< 5%",
        )


def _probe(assay, warm_up, path):
    """The warm-up's threads stay alive, so that no id is used twice."""
    settings, destination, threads = Settings(assay, threads=1), OutputFolder(OUT, "serial"), set()

    def note_threads(*tiles):
        threads.update(set(threading.enumerate()) - earlier)

    def timed_run(runner, tile, run=EmbeddedRunner.run):
        """The artefact network stays on the CPU beside a GPU, so its time is not taken out."""
        began, maps = time.thread_time(), run(runner, tile)
        if runner._model.name != ARTEFACT_MODEL:
            network_s.append(time.thread_time() - began)
        return maps

    with Scorer(settings) as warming, Scorer(settings) as scorer:
        warming.score([Path(warm_up)], None, destination)
        earlier, network_s, EmbeddedRunner.run = set(threading.enumerate()), [], timed_run
        cpu_s, alone_s = time.process_time(), time.thread_time()
        scorer.score([Path(path)], None, destination, note_threads)
        return {
            "cpu_s": time.process_time() - cpu_s,
            "alone_s": time.thread_time() - alone_s,
            "network_s": sum(network_s),
            "threads": [id for thread in threads for id in (thread.ident, thread.native_id)],
        }


if __name__ == "__main__":
    print(json.dumps(_probe(*sys.argv[1:])))
