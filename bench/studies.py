"""The speed of a reader study, and how often its intervals cover a known truth."""

import csv
import sys
import tempfile
from pathlib import Path

from harness import DATA, ROOT, report, timed_command

PILOT = DATA / "studies/htt/pilotHTT.csv"
OPTIONS = "--case caseID --reader readerID,modalityID --score score --slide WSI --bins 10,40"


def speed():
    if not PILOT.exists():
        return report("HTT pilot study", "skipped: set SLIDEMETER_DATA")
    with PILOT.open(newline="") as file:
        rows = list(csv.DictReader(file))
    with tempfile.TemporaryDirectory() as folder:
        larger = Path(folder) / "tenfold.csv"
        with larger.open("w", newline="") as file:
            writer = csv.DictWriter(file, rows[0])
            writer.writeheader()
            for copy in range(10):
                writer.writerows(r | {k: f"{copy}-{r[k]}" for k in ("caseID", "WSI")} for r in rows)
        once, tenfold, with_page = (
            timed_command("study", "agreement", *given, *OPTIONS.split(), "--margin", 5)[0].wall_s
            for given in ([PILOT], [larger], [PILOT, "--out", folder])
        )
    report("HTT pilot study, 2,000 resamples", f"{once:.1f} s", "under 5 s")
    report("The same, with its page", f"{with_page:.1f} s")
    return report("Ten times the rows", f"{tenfold / once:.1f} times as long", "about 10")


def coverage(runs=2000):
    sys.path.append(str(ROOT / "tests"))
    from support import simulated_studies as simulated

    panels = [{"readers": n, "reader_sd": sd} for n in (4, 8, 20) for sd in (0, 2, 5)]
    others = [
        {"slides": 15},
        {"readers": 3},
        {"readers": 4, "bias": 8},
        {"readers": 4, "unevenness": 0.3},
        {"readers": 4, "unevenness": 0.3, "reader_sd": 0},
        {"readers": 4, "hardness": 0.4},
        {"readers": 20, "missing": 0.8},
        {"slides": 5, "reader_sd": 0},
        {"slides": 5, "readers": 20, "hardness": 0.4},
    ]
    designs = [
        *((simulated.clustered_readers, panel) for panel in panels),
        *((simulated.clustered_readers, panel) for panel in others),
        (simulated.crossed_readers, {}),
        (simulated.crossed_readers, {"missing": 0.3}),
        (simulated.crossed_readers, {"readers": 4}),
        (simulated.two_raters, {}),
        (simulated.markers, {}),
        (simulated.lifetimes, {}),
        (simulated.pooled_readers, {}),
    ]
    for study, design in designs:
        found = simulated.coverage_percent(study, runs, **design)
        figures = ", ".join(f"{name} {percent:.1f}%" for name, percent in found.items())
        report(f"Coverage, {study.__name__} {design or ''}", figures, "92 to 98%")
