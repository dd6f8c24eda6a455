"""An evaluation as tables, and as a page that shows the worst images."""

import json
from pathlib import Path

from slidemeter.evaluation.judging import Figures
from slidemeter.evaluation.run import Evaluation
from slidemeter.files import replace_file
from slidemeter.pages import jpeg_address, render
from slidemeter.tables import number

Table = list[list[str]]
PAGE_FILE = "evaluation.html"
DOCUMENT_FILE = "evaluation.json"
_LABELS = {
    "labelled_count": "Labelled",
    "found_count": "Found",
    "f1": "F1",
    "f1_without_small": "F1 without labels under 7 µm²",
    "pq": "PQ",
    "large_count": "Nuclei over 37.8 µm²",
    "large_recall": "Their recall",
    "large_recall_lower_95": "Their recall, 95% from",
    "large_recall_upper_95": "Their recall, 95% to",
    "ths": "THS",
    "labelled_ths": "THS of the labels",
    "blur": "Blur of 0.75 µm",
    "jpeg_quality_70": "JPEG quality 70",
}


def figure_rows(*columns: Figures) -> Table:
    def shown(key: str, value: float | None) -> str:
        return number(value, 0 if key.endswith("count") else 1 if key.endswith("ths") else 3)

    return [[_label(key), *(shown(key, each[key]) for each in columns)] for key in columns[0]]


def tables(evaluation: Evaluation) -> list[Table]:
    """The first row of each is its heading."""
    document = evaluation.document
    count = f"{document['image_count']:,} images, {document['group_count']:,} patients"
    listed = [[[f"Model '{document['model']['name']}'", count], *figure_rows(document["figures"])]]
    if rows := [
        [
            score.label,
            number(errors["image_count"], 0),
            number(errors["rmse"], score.decimals),
            *(number(errors[f"median_{kind}_percent"]) for kind in ("error", "bias", "scatter")),
            number(errors["correlation"], 2),
        ]
        for score in evaluation.judge.scores
        if (errors := document["scores"].get(score.key))
    ]:
        heading = (
            "Score",
            "Images",
            "RMSE",
            "Median error (%)",
            "Median bias (%)",
            "Scatter (%)",
            "Correlation",
        )
        listed.append([[*heading], *rows])
    if changes := document.get("median_change_percent"):
        rows = [[_label(key), number(value)] for key, value in changes.items()]
        listed.append([["Change to the image", "Median move of the main score (%)"], *rows])
    return listed


def write_evaluation(evaluation: Evaluation, folder: Path) -> Path:
    page = render(
        "evaluation.html",
        document=evaluation.document,
        tables=tables(evaluation),
        judge=evaluation.judge,
        main=_label(evaluation.judge.main),
        worst=[(entry, jpeg_address(picture)) for entry, picture in evaluation.worst],
    )
    replace_file(folder / DOCUMENT_FILE, json.dumps(evaluation.document, indent=1).encode())
    replace_file(folder / PAGE_FILE, page.encode())
    return folder / PAGE_FILE


def _label(key: str) -> str:
    return _LABELS.get(key) or key.replace("dice_", "dice, ").replace("_", " ").capitalize()
