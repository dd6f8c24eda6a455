"""Which nuclei a score counts, and how those of each class are drawn."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from slidemeter.assays.assay import UNCOUNTED, Style
from slidemeter.assays.subject import Subject
from slidemeter.results.objects import TUMOUR, Columns, Objects

# The shipped model's. A lab's classifier may have others, which are drawn as the last.
CLASSES = (TUMOUR, "lymphocyte", "stromal", "other")
MEASURED = (
    Style("counted", "tumour", "#00d455"),
    Style("lymphocyte", "lymphocyte", "#00c8ff"),
    Style("stromal", "stromal", "#fff200"),
    Style("other", "other class", "#ff5a3c"),
)
LEFT_OUT = (
    Style("left_out_lymphocyte", "lymphocyte, left out", "#9fd8ff", "out"),
    Style("left_out_stromal", "stromal, left out", "#d9d2a0", "out"),
    Style("left_out_other", "other class, left out", "#b8bec8", "out"),
)
UNCLASSED = Style("unclassed", "measured", MEASURED[0].colour)
_TUMOUR_SCOPES = ("regions", "case")


def counts_only_tumour(objects: Objects, subject: Subject) -> bool:
    """Given outlines, an earlier version's result and some models' nuclei have no classes."""
    is_wanted = subject.options.get("nuclei") == TUMOUR and subject.scope in _TUMOUR_SCOPES
    return is_wanted and "class" in objects.names


def measured_nuclei(objects: Objects, subject: Subject, names: Sequence[str]) -> Columns:
    """These columns, of the nuclei of the counted classes that the image's edge does not cut."""
    is_measured = ~objects.columns(["on_edge"])["on_edge"]
    if counts_only_tumour(objects, subject):
        is_measured &= objects.columns(["class"])["class"] == TUMOUR
    columns = objects.columns(names)
    return {name: columns.pop(name)[is_measured] for name in names}


def class_counts(classes: NDArray[np.object_], subject: Subject) -> dict[str, int]:
    """How many of the nuclei have each class. One that is possible and absent has 0."""
    classifier = subject.options.get("cell_classifier")
    possible = (TUMOUR, *classifier.classes) if classifier else CLASSES
    return dict.fromkeys(possible, 0) | Counter(classes.tolist())


def style_of(objects: Objects, subject: Subject) -> NDArray[np.intp]:
    """Each nucleus's place among `MEASURED`, `LEFT_OUT` and then `UNCLASSED`."""
    on_edge = objects.columns(["on_edge"])["on_edge"]
    styles = np.full(len(on_edge), len(MEASURED) + len(LEFT_OUT))
    if "class" in objects.names:
        classes, last = objects.columns(["class"])["class"], len(CLASSES) - 1
        styles = np.select([classes == name for name in CLASSES[:last]], range(last), last)
    if counts_only_tumour(objects, subject):
        styles[styles > 0] += len(LEFT_OUT)
    return np.where(on_edge, UNCOUNTED, styles)
