"""A study's figures as titled tables, for the terminal and for a page."""

import base64
import json
from pathlib import Path

from slidemeter.files import replace_file
from slidemeter.pages import render
from slidemeter.study.inputs.readings import Readings
from slidemeter.study.report import accuracy, agreement, prognosis
from slidemeter.study.report.cells import Section
from slidemeter.study.report.parts import write_parts
from slidemeter.study.values import Figures
from slidemeter.tables import printable, terminal_table

_REPORTS = {"agreement": agreement, "accuracy": accuracy, "prognosis": prognosis}
_PAGE = Path(__file__).with_name("page.html")
_KEY = "Brackets hold 95% intervals, and – stands for undefined. For research use only."


def as_text(figures: Figures) -> str:
    tables = [f"{title}\n{terminal_table(rows)}" for title, rows in _sections(figures)]
    return "\n\n".join([*tables, "\n".join([*map(printable, figures["notes"]), _KEY])])


def write_page(figures: Figures, readings: Readings | None, source: str, out: Path) -> Path:
    """Write a study's page in `out`, its figures as JSON, and a folder of its tables and plots."""
    from slidemeter.study.report.plots import plots_of  # Matplotlib is slow to import

    page = out / f"{figures['study']}.html"
    sections, plots = _sections(figures), plots_of(figures, readings)
    subject = _REPORTS[figures["study"]].subject(figures)
    text = render(
        _PAGE,
        document=figures,
        subject=printable(
            f"{readings.score}, by {subject}" if readings and readings.score else subject
        ),
        source=printable(source),
        key=_KEY,
        sections=sections,
        plots=[(each.caption, base64.b64encode(each.svg).decode()) for each in plots],
    )
    drawn = [(each.caption, {"svg": each.svg, "pdf": each.pdf}) for each in plots]
    write_parts(out / f"{figures['study']}-files", sections, drawn)
    replace_file(page.with_suffix(".json"), json.dumps(figures, indent=1).encode())
    replace_file(page, text.encode(errors="replace"))
    return page


def _sections(figures: Figures) -> list[Section]:
    return [
        (printable(title), [[printable(cell) for cell in row] for row in rows])
        for title, rows in _REPORTS[figures["study"]].sections(figures)
        if len(rows) > 1
    ]
