"""A drawn cohort of dogs, in which those whose nuclei vary more die sooner."""

import numpy as np
import pandas as pd

from slidemeter.slides.drawn import draw_tissue
from support.inputs import write_tiff

SIDE_PX = 256
SPREADS = (0.0, 0.15, 0.3, 0.45)


def write_cohort(folder, cases):
    """Write three to five crops of each dog, and give the sheet. A dog's outcome is on one row."""
    random, rows = np.random.default_rng(0), []
    # Only the right half of drawn tissue varies more.
    tissues = [draw_tissue(1600, 900, n, spread=s).rgb[:, 800:] for n, s in enumerate(SPREADS)]
    for number in range(cases):
        grade, dog = number % len(SPREADS), f"dog-{number + 1:03}"
        months = random.exponential(90 / 3**grade)
        outcome = {"months": round(min(months, 24), 1), "died": "yes" if months < 24 else "no"}
        for crop in range(1, 4 + number % 3):
            top, left = random.integers(0, 800 - SIDE_PX, 2)
            name = f"crops/{dog}/{crop}.tif"
            write_tiff(folder / name, tissues[grade][top : top + SIDE_PX, left : left + SIDE_PX])
            rows.append({"slide": name, "case": dog} | (outcome if crop == 1 else {}))
    pd.DataFrame(rows).to_csv(folder / "dogs.csv", index=False)
    return folder / "dogs.csv"
