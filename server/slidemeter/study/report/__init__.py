"""A study's figures as titled tables, for the terminal and for a page."""

import base64
import json
import os
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from slidemeter.errors import wrong
from slidemeter.files import replace_file
from slidemeter.pages import render
from slidemeter.study.inputs.readings import Readings
from slidemeter.study.report import accuracy, agreement, prognosis
from slidemeter.study.report.cells import Section
from slidemeter.study.report.parts import columns_of, write_parts
from slidemeter.study.values import Figures
from slidemeter.tables import printable, terminal_table

if TYPE_CHECKING:
    import pandas as pd

    from slidemeter.study.report.plots import Plots

_REPORTS = {"agreement": agreement, "accuracy": accuracy, "prognosis": prognosis}
_PAGE = Path(__file__).with_name("page.html")
_KEY = "Brackets hold 95% intervals, and – stands for undefined. For research use only."


def as_text(figures: Figures) -> str:
    sections = _sections(figures)
    tables = [f"{title}\n{terminal_table(rows)}" for title, rows in sections]
    notes = [*agreement.footnotes(sections), *map(printable, figures["notes"]), _KEY]
    return "\n\n".join([*tables, "\n".join(notes)])


def write_page(figures: Figures, readings: Readings | None, source: str, out: Path) -> Path:
    return Report(figures, readings, source).save(out)


class Report:
    """The tables and plots of the `figures` of a study, which a notebook shows.

    The plots of agreement and accuracy need the `readings`. `source` names the data on the page.
    """

    def __init__(
        self, figures: Figures, readings: Readings | None = None, source: str = ""
    ) -> None:
        if not (isinstance(figures, dict) and figures.get("study") in _REPORTS):
            raise wrong("figures", "what an `assess_` function gives", figures)
        if not isinstance(readings, Readings | None):
            raise wrong(
                "readings", "what `read_readings` gives, or one of two conditions", readings
            )
        self._figures, self._readings, self._source = figures, readings, str(source)

    @property
    def tables(self) -> dict[str, "pd.DataFrame"]:
        """Each table by its title, rounded as it is shown. An interval's ends have columns."""
        import pandas as pd

        return {title: pd.DataFrame(columns_of(rows)) for title, rows in _sections(self._figures)}

    def save(self, out: str | os.PathLike[str]) -> Path:
        """Write in the folder `out` what `--out` does, and give the page's path."""
        if not isinstance(out, str | os.PathLike):
            raise wrong("out", "a folder's path", out)
        page = Path(out) / f"{self._figures['study']}.html"
        drawn = [(each.caption, {"svg": each.svg, "pdf": each.pdf}) for each in self._plots]
        write_parts(page.with_name(f"{page.stem}-files"), _sections(self._figures), drawn)
        replace_file(page.with_suffix(".json"), json.dumps(self._figures, indent=1).encode())
        replace_file(page, self._page().encode(errors="replace"))
        return page

    def __repr__(self) -> str:
        return as_text(self._figures)

    def _repr_html_(self) -> str:
        body = self._page().partition("<body>")[2].rpartition("</body>")[0]
        return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'

    @cached_property
    def _plots(self) -> "Plots":
        from slidemeter.study.report.plots import plots_of  # Matplotlib is slow to import

        return plots_of(self._figures, self._readings)

    def _page(self) -> str:
        figures, score = self._figures, self._readings and self._readings.score
        subject = _REPORTS[figures["study"]].subject(figures)
        sections, shown = _sections(figures), [each for each in self._plots if each.is_on_page]
        return render(
            _PAGE,
            document=figures,
            subject=printable(f"{score}, by {subject}" if score else subject),
            source=printable(self._source),
            key=_KEY,
            sections=sections,
            footnotes=agreement.footnotes(sections),
            only_in_files=len(self._plots) - len(shown),
            plots=[(each.caption, base64.b64encode(each.svg).decode()) for each in shown],
        )


def _sections(figures: Figures) -> list[Section]:
    return [
        (printable(title), [[printable(cell) for cell in row] for row in rows])
        for title, rows in _REPORTS[figures["study"]].sections(figures)
        if len(rows) > 1
    ]
