"""The cells that drive a score, in the order in which a reviewer should see them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from slidemeter.errors import UsageError
from slidemeter.review.rescoring import REJECTED, Revised
from slidemeter.review.stored import StoredResult

PAGE = 48


def gallery_titles(stored: StoredResult) -> dict[str, str]:
    """The galleries whose columns the result has, by key, and then that of the rejected cells."""
    galleries = stored.assay.objects.galleries if stored.assay.objects else ()
    titles = {each.key: each.title for each in galleries if each.column in stored.names}
    return titles | {REJECTED: "Rejected"} if titles else {}


def gallery_page(revised: Revised, key: str, offset: int) -> dict[str, object]:
    """A page of a gallery. A rejected cell keeps its place, so that the others do not move."""
    kind, known = revised.stored.assay.objects, gallery_titles(revised.stored)
    if not kind or key not in known:
        raise UsageError(f"this result's galleries are: {', '.join(known) or 'none'}")
    gallery = next((each for each in kind.galleries if each.key == key), kind.galleries[0])
    styles = [place for place, each in enumerate(kind.styles) if each.key in gallery.styles]
    rows = np.flatnonzero(revised.rejected if key == REJECTED else np.isin(revised.styles, styles))
    columns = revised.all_objects.columns(("crop", "x", "y", gallery.column))
    values = columns[gallery.column]
    # Where all have one class, as counted lymphocytes do, it goes without saying.
    has_classes = len(gallery.styles) > 1 and "class" in revised.stored.names
    classes = revised.all_objects.columns(["class"])["class"] if has_classes else None
    order = -values[rows] if gallery.highest_first else values[rows]
    shown = rows[_lowest(order, offset + PAGE)[offset:]]
    cells = [
        {
            "id": revised.table.ids[row].item(),
            **{name: columns[name][row].item() for name in ("crop", "x", "y")},
            "caption": gallery.caption.format(values[row]),
            "class": None if classes is None else classes[row],
            "style": style_key,
        }
        for row, style_key in zip(shown.tolist(), revised.style_keys(shown).tolist(), strict=True)
    ]
    return {"total": len(rows), "page": PAGE, "cells": cells}


def _lowest(keys: NDArray[Any], count: int) -> NDArray[np.intp]:
    """The places of the lowest keys. Ties go by place, so pages neither repeat nor skip a cell."""
    limit = np.partition(keys, count)[count] if count < len(keys) else np.inf
    near = np.flatnonzero(keys <= limit)
    return near[np.argsort(keys[near], kind="stable")[:count]]
