"""A pandas DataFrame as the cells that its CSV file would have."""

from typing import Any

import numpy as np

from slidemeter.sheets import Sheet


def sheet_of(frame: Any) -> Sheet:
    """The levels of the index that have a name come first. Rows are numbered as by `iloc`."""
    headings = [_heading(each) for each in frame.columns]
    columns = [frame.iloc[:, place] for place in range(len(headings))]
    for level, name in reversed(list(enumerate(frame.index.names))):
        if name is not None and str(name) not in headings:
            headings.insert(0, str(name))
            columns.insert(0, frame.index.get_level_values(level))
    rows = zip(*map(_cells, columns), strict=True)
    return Sheet(headings, [(place, list(row)) for place, row in enumerate(rows) if any(row)])


def _heading(label: object) -> str:
    parts = label if isinstance(label, tuple) else [label]
    return "/".join(filter(None, (str(each).strip() for each in parts)))


def _cells(column: Any) -> list[str]:
    pairs = zip(column.array, column.isna(), strict=True)
    return ["" if is_empty else _text(value) for value, is_empty in pairs]


def _text(value: object) -> str:
    """A gap makes pandas hold whole numbers as floats, and the case 17 must stay 17."""
    text = str(value).strip()
    return text.removesuffix(".0") if isinstance(value, float | np.floating) else text
