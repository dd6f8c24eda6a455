"""Print the table of docs/performance.md. Compare figures only within one run."""

import argparse
import sys
from functools import partial

import cohorts
import embedding
import scoring
import serving
import sizes
import starting
import studies
from harness import ROOT, WORK, timed
from headline import headline
from peers import against_peers
from serial_share import serial_share
from slidemeter.benchmark.run import processor
from slidemeter.pipeline.settings import Settings
from tissue import SOURCE

PARTS = {
    "headline": headline,
    "kernels": scoring.measuring,
    "peers": against_peers,
    "assays": scoring.assays,
    "formats": scoring.by_format,
    "readers": scoring.readers,
    "colour": scoring.colour,
    "command": sizes.command_line,
    "first-field": starting.first_field,
    "outlines": starting.measuring_outlines,
    "whole": sizes.whole_slide,
    "outputs": sizes.outputs,
    "concurrency": sizes.concurrency,
    "serial": serial_share,
    "ways": serving.ways_in,
    "dicom": serving.dicom,
    "other-ways": serving.other_assays,
    "review": serving.review,
    "cohorts": cohorts.two_commands,
    "embedding": embedding.embedding,
    "study": studies.speed,
    "coverage": studies.coverage,
}
WITH_PEERS = ("headline", "peers", "serial")
ON_REQUEST = ("other-ways", "coverage")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    usual = [part for part in PARTS if part not in ON_REQUEST]
    parser.add_argument("--only", nargs="+", choices=PARTS, default=usual)
    peers = ROOT / "build/peers/bin/python"
    parser.add_argument("--peers", default=peers, help="the Python of the peers' environment")
    options = parser.parse_args()

    WORK.mkdir(parents=True, exist_ok=True)
    print(f"{processor()}, {Settings().thread_count} threads, {SOURCE} tissue\n")
    print("| Measure | Result | Target |\n|---|---|---|")
    for part in options.only:
        work = partial(PARTS[part], options.peers) if part in WITH_PEERS else PARTS[part]
        print(f"{part} took {timed(work).wall_s:.0f} s", file=sys.stderr)


if __name__ == "__main__":
    main()
