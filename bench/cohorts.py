"""From a sheet to a report on prognosis, for a study's cohort and for ten times that."""

import shutil
import sys

from harness import ROOT, WORK, report, timed_command

OUTCOME = "--case case --time months --event died --marker area_sd_um2"


def two_commands():
    sys.path.append(str(ROOT / "tests"))
    from support.cohorts import SIDE_PX, write_cohort

    seconds = []
    for cases in (96, 960):
        folder = WORK / f"cohort-{cases}"
        shutil.rmtree(folder, ignore_errors=True)
        command = "score", "--sheet", write_cohort(folder, cases), "--out", folder / "results"
        scoring, peak_mb = timed_command(*command)
        study = "study", "prognosis", folder / "results/summary.csv", *OUTCOME.split()
        studying, _ = timed_command(*study, "--out", folder / "study")
        seconds.append(scoring.wall_s + studying.wall_s)
        report(
            f"A sheet of {cases} cases, {4 * cases:,} crops of {SIDE_PX} px, to a prognosis report",
            f"{scoring.wall_s:.1f} s to score ({scoring.cpu_s:.1f} CPU s, {peak_mb:.0f} MB) and "
            f"{studying.wall_s:.1f} s for the study",
        )
    report("Ten times the cases", f"{seconds[1] / seconds[0]:.1f} times as long", "10 or less")
    report("Scoring the 960 again, all skipped", f"{timed_command(*command)[0].wall_s:.1f} s")
