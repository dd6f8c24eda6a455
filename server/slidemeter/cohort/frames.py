"""A batch for a Python program, which gets its table."""

import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Any

import pandas as pd

from slidemeter.cohort.batch import by_assay, run_items
from slidemeter.cohort.machine import Machine
from slidemeter.cohort.plan import plan_of
from slidemeter.cohort.shield import Shield
from slidemeter.errors import UsageError
from slidemeter.sheets import is_missing
from slidemeter_client.summaries import REGIONS_TABLE, SUMMARY_FILE, tables_of

# Such as 007, 12E3, or a barcode with more digits than a float holds.
_NAME = r"0\d|\d+[eE]\d|\d{16}"


def score_cohort(
    choices: Mapping[str, Any],
    inputs: Sequence[Path] = (),
    sheet: Path | None = None,
    out: Path | None = None,
    force: bool = False,
    regions: bool = False,
) -> pd.DataFrame:
    """Score as the command does. Gives this run's rows of the summary, or of the regions' table.

    `choices` are the keywords of `Settings`. Without `out`, no file is kept.
    """
    if choices.get("exports") and not out:
        raise UsageError("--export needs --out")
    with ExitStack() as stack:
        folder = out or Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slidemeter-")))
        shield = stack.enter_context(Shield())
        plan = plan_of(choices, inputs, sheet, folder, shield)
        run = by_assay(
            plan.settings,
            lambda own: shield.running(partial(Machine, own, force, attrgetter("score"))),
        )
        entries = {each.item.index: each.entry for each in run_items(run, plan.items)}
    tables = tables_of([entries[index] for index in sorted(entries)])
    columns, rows = tables[REGIONS_TABLE if regions else SUMMARY_FILE]
    frame = pd.DataFrame(rows, columns=columns)
    for name in columns[columns.index("case") + 1 :]:
        frame[name] = _as_numbers(frame[name].fillna(""))
    return frame if out else frame.assign(folder=None)


def _as_numbers(cells: Any) -> Any:
    """A sheet's column as numbers if it has only such, and if that would spoil no name."""
    with suppress(ValueError):
        written = cells.mask(cells.map(is_missing))
        numbers = pd.to_numeric(written)
        if not cells.str.match(_NAME).any() and numbers.nunique() == written.nunique():
            return numbers
    return cells.mask(cells == "")
