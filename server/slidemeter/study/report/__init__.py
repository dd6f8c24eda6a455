"""A study's figures as titled tables, for the terminal and for a page."""

import json
from pathlib import Path

from slidemeter.files import replace_file
from slidemeter.pages import render
from slidemeter.study.inputs.readings import Readings
from slidemeter.study.report import accuracy, agreement, prognosis
from slidemeter.study.report.cells import Section
from slidemeter.study.values import Figures
from slidemeter.tables import printable, terminal_table

_SECTIONS = {
    "agreement": agreement.sections,
    "accuracy": accuracy.sections,
    "prognosis": prognosis.sections,
}
_KEY = "Brackets hold 95% intervals, and – stands for undefined. For research use only."


def as_text(figures: Figures) -> str:
    tables = [f"{title}\n{terminal_table(rows)}" for title, rows in _sections(figures)]
    return "\n\n".join([*tables, "\n".join([*map(printable, figures["notes"]), _KEY])])


def write_page(figures: Figures, readings: Readings | None, source: str, out: Path) -> Path:
    """Write a study's page in `out`, and its figures beside it as JSON."""
    from slidemeter.study.report.plots import plots_of  # Matplotlib is slow to import

    page = out / f"{figures['study']}.html"
    parts = {"sections": _sections(figures), "plots": plots_of(figures, readings)}
    text = render("study.html", document=figures, source=printable(source), key=_KEY, **parts)
    replace_file(page.with_suffix(".json"), json.dumps(figures, indent=1).encode())
    replace_file(page, text.encode(errors="replace"))
    return page


def _sections(figures: Figures) -> list[Section]:
    return [
        (printable(title), [[printable(cell) for cell in row] for row in rows])
        for title, rows in _SECTIONS[figures["study"]](figures)
        if len(rows) > 1
    ]
