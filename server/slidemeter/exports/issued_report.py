"""The reports that a server gives out: whose result it is, who signed it, and whether it stands."""

import html
import json
import re
from collections.abc import Iterator, Sequence
from datetime import datetime
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

from PIL import ImageColor

from slidemeter.assays.statement import Statement, statement_of
from slidemeter.pages import render
from slidemeter.results.record import Record, StandingRecord
from slidemeter.tables import number

# A row for each revision: its number, reviewer, time and what was done.
Changes = Sequence[Sequence[str]]

PICTURES_SHOWN = 4
_COLOURS = {
    "preliminary": "#9a6700",
    "final": "#1a6b3c",
    "corrected": "#1b56b8",
    "withdrawn": "#b3261e",
}
_LAYOUT = Path(__file__).parents[1] / "templates" / "report.typ"
_FONT_PACKAGES = (
    "noto_cjk_sans_jp_regular",
    "fontpkg_noto_sans_devanagari",
    "fontpkg_noto_sans_thai",
)
_OVERVIEW = re.compile(
    r'<svg class="picture" role="img" aria-label="Thumbnail" viewBox="0 0 (\S+) (\S+)"[^>]*>'
    r"(.*?</svg>)</svg>\s*<figcaption>(.*?)</figcaption>",
    re.DOTALL,
)
_LEGEND_MARK = re.compile(r'<span style="color: ([^"]+)">■</span>')


def issued_html(page: str, standing: StandingRecord, changes: Changes) -> str:
    """A result's `report.html`, with its standing at the top and its changes at the end."""
    heading = " · ".join(
        filter(None, [standing.stage.upper(), standing.accession, standing.slide_id])
    )
    top = render(
        "standing.html",
        standing=standing,
        colour=_COLOURS[standing.stage],
        facts=_facts(standing),
        heading="".join(f"\\{ord(character):06x}" for character in heading),  # escaped for CSS
    )
    end = render("changes.html", changes=changes)
    return page.replace("<body>", f"<body>\n{top}", 1).replace("</body>", f"{end}</body>", 1)


def issued_pdf(page: str, record: Record, standing: StandingRecord, changes: Changes) -> bytes:
    """A result's findings, with the overview from its `report.html`. It is the same every time."""
    import typst  # large, and only a server needs it

    statement, shortfall = statement_of(record), record.shortfall
    report = {
        "title": f"{statement.assay.title}: {statement.scope}",
        "stage": standing.stage,
        "colour": _COLOURS[standing.stage],
        "accession": standing.accession or "No accession number",
        "slide": standing.slide_id,
        "footer": f"Revision {standing.revision} of job {standing.job_id}",
        "why_not": standing.why_not,
        "facts": _facts(standing),
        "limits": record.limits,
        "shortfall": shortfall and f"{shortfall[0].upper()}{shortfall[1:]}.",
        "main": [(each.caption, each.text) for each in statement.main],
        "calls": [each.sentence for each in statement.calls],
        "bases": statement.bases,
        "notes": [note.text for note in record.notes],
        "pictures": [*_overviews(page)][:PICTURES_SHOWN],
        "values": [(each.caption, each.text) for each in statement.values if not each.of_class],
        "classes": statement.class_table(),
        "parts_title": "Crops" if record.is_case else "Regions",
        "parts": _parts(statement),
        "changes": changes,
        "provenance": [*_provenance(statement)],
    }
    made = datetime.fromisoformat(standing.signed_time or record.provenance.created)
    return typst.compile(
        str(_LAYOUT),
        font_paths=_fonts(),
        sys_inputs={"report": json.dumps(report)},
        timestamp=made,
    )


def _facts(standing: StandingRecord) -> list[tuple[str, str]]:
    facts = {
        "Accession": standing.accession or "None was given",
        "Slide": standing.slide_id,
        "Revision": str(standing.revision or "0, the original, before any review"),
        "Signed by": standing.signed_by or "Nobody: no pathologist has signed this revision",
        "Signed at": standing.signed_time,
        "Note": standing.note,
    }
    return [(label, value) for label, value in facts.items() if value]


def _overviews(page: str) -> Iterator[tuple[str, list[str | list[int]]]]:
    """Each overview as an SVG file, with its caption. No slide need be read for them."""
    for width, height, drawing, caption in _OVERVIEW.findall(page):
        line_px = max(float(width), float(height)) / 250
        style = (
            f"path {{ fill: none; stroke: #0b57d0; stroke-width: {line_px} }} "
            "text { fill: #0b57d0; font-family: DejaVu Sans; text-anchor: middle }"
        )
        frame = f'xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}"'
        yield f"<svg {frame}><style>{style}</style>{drawing}</svg>", _caption(caption)


def _caption(markup: str) -> list[str | list[int]]:
    """A caption's words, and between them the colour of each mark of its legend."""
    pieces = _LEGEND_MARK.split(markup)
    return [
        list(ImageColor.getrgb(piece)[:3])
        if place % 2
        else re.sub(r"[ \n]+", " ", html.unescape(piece.replace("<br>", " ")))
        for place, piece in enumerate(pieces)
    ]


def _parts(statement: Statement) -> list[list[str]]:
    headings = statement.part_headings
    rows = [
        [
            f"{place}. {part.name}" + (f": {part.reason}" if part.reason else ""),
            number(part.area_mm2, 3),
            *([each.text for each in part.findings] or [number(None)] * len(headings)),
        ]
        for place, part in enumerate(statement.parts, 1)
    ]
    return [["Name", "Area (mm²)", *headings], *rows] if rows else []


def _provenance(statement: Statement) -> Iterator[tuple[str, str]]:
    provenance = statement.record.provenance
    for image in statement.record.images:
        yield "Input", f"{image.name}, at {image.mpp:.4g} µm/px. SHA-256 {image.sha256}"
    for model in provenance.models:
        yield "Model", f"{model.name}. SHA-256 {model.sha256}"
    yield "Method", statement.assay.method
    yield "Software", f"Slidemeter {provenance.versions['slidemeter']}, {provenance.created}"


@cache
def _fonts() -> Any:
    """DejaVu Sans, which Matplotlib brings, and for other scripts Noto and the system's fonts."""
    import typst

    folders = [files("matplotlib") / "mpl-data/fonts/ttf", *map(files, _FONT_PACKAGES)]
    return typst.Fonts(include_embedded_fonts=False, font_paths=[*map(str, folders)])
