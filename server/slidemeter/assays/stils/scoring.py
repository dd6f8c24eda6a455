"""sTILs, from stored cells and a map of the tissue."""

from functools import partial

import numpy as np

from slidemeter.assays.squares import SIDE_UM, Squares
from slidemeter.assays.stils import interval
from slidemeter.assays.stils.census import AREA, Amounts, Census, Kind, Zone
from slidemeter.assays.subject import Assessment, Subject
from slidemeter.results.notes import UNMARKED, Note
from slidemeter.results.objects import Objects, rows_of_crop
from slidemeter.results.record import Scores

LEAST_STROMA_MM2 = 0.0025
LEAST_TISSUE_LISTED_MM2 = 0.05 * (SIDE_UM / 1000) ** 2
NO_STROMA = "no tumour-associated stroma was found"
_UNMARKED = Note(
    UNMARKED,
    "In situ carcinoma and normal lobules can be taken for tumour, as the invasive tumour was "
    "not marked.",
)
_NO_TUMOUR = Note(
    "stroma_without_tumour",
    "Stroma was found, but no tumour near it. Tumour that grows as single cells can be missed: "
    "an area that is marked as tumour is scored regardless.",
)
NO_BAND = Note(
    "band_undecided",
    "The interval of this sTILs value spans more than one band, so no band is given until a "
    "pathologist has confirmed the stroma.",
)
UNCALIBRATED = Note(
    "interval_uncalibrated",
    "The error of these models has not been measured, so the interval rules nothing out.",
)


def assess(objects: Objects, subject: Subject) -> Assessment:
    cells = objects.columns(("x", "y", "crop", "class", "class_probability"))
    margin = interval.margin_for(subject.constants, max(image.mpp for image in subject.images))
    scores_of = partial(
        stils_scores, subject.constants["lymphocyte_um2"], margin, subject.is_signed
    )
    by_image, by_region, fields = [], [], []
    for crop, image, _ in subject.mapped_images():
        rows = rows_of_crop(cells, crop)
        census = Census(subject, crop, {name: column[rows] for name, column in cells.items()})
        by_square, squares = census.by_square(subject.tally), Squares(image)
        by_image.append(by_square.sum(axis=0))
        by_region += census.in_regions(subject.regions)
        tissue_mm2 = by_square[:, Zone.OTHER_TISSUE :, AREA].sum(axis=1)
        for index in np.flatnonzero(tissue_mm2 >= LEAST_TISSUE_LISTED_MM2).tolist():
            fields.append({"crop": crop, **squares.place(index), **scores_of(by_square[index])})

    by_part = by_image if subject.is_case else by_region
    parts = subject.parts([scores_of(each) for each in by_part], "stils_upper_percent", NO_STROMA)
    lost = subject.unsearched(parts)
    total = np.sum(by_image, axis=0)
    scores = scores_of(total)
    is_scored = scores["stils_percent"] is not None
    notes = _notes_on_the_value(scores, subject) if is_scored else []
    if not is_scored and total[Zone.REMOTE_STROMA, AREA] >= LEAST_STROMA_MM2:
        notes.append(_NO_TUMOUR)
    notes += subject.notes_on(lost)
    notes += [
        Note("part_without_stroma", f"'{part.name}' is not evaluable: {NO_STROMA}.")
        for part in parts
        if NO_STROMA in (part.reason or "")
    ]
    if lost:
        scores["band"] = None
    return Assessment(
        scores=scores,
        reason=None if is_scored else subject.why_none(NO_STROMA),
        complete=not (subject.is_case and lost),
        regions=parts,
        fields=fields,
        notes=notes,
    )


def stils_scores(cell_um2: float, margin: float, is_confirmed: bool, amounts: Amounts) -> Scores:
    """The scores of an area. With next to no stroma it has no sTILs, which is not zero."""
    stroma = amounts[Zone.DOUBTFUL_STROMA :].sum(axis=0)
    tissue_mm2 = amounts[Zone.OTHER_TISSUE :, AREA].sum()
    stroma_mm2, count = float(stroma[AREA]), round(stroma[Kind.DOUBTFUL_LYMPHOCYTE : AREA].sum())
    density = percent = lower = upper = band = None
    if stroma_mm2 >= LEAST_STROMA_MM2:
        density, (low, high) = count / stroma_mm2, interval.density_interval(amounts, margin)
        lower, percent, upper = (
            min(each * cell_um2 / 1e4, 100.0)
            for each in (low / interval.CELL_AREA_DOUBT, density, high * interval.CELL_AREA_DOUBT)
        )
        band = band_of(percent) if is_confirmed or band_of(lower) == band_of(upper) else None
    return {
        "count": count,
        "stils_percent": percent,
        "stroma_percent": float(100 * stroma_mm2 / tissue_mm2) if tissue_mm2 else None,
        "lymphocytes_per_mm2": density,
        "stroma_mm2": stroma_mm2,
        "stils_lower_percent": lower,
        "stils_upper_percent": upper,
        "band": band,
    }


def band_of(percent: float) -> str:
    return "10 or below" if percent <= 10 else "above 10, to 40" if percent <= 40 else "above 40"


def _notes_on_the_value(scores: Scores, subject: Subject) -> list[Note]:
    notes = []
    if subject.scope == "all_tissue":
        notes.append(_UNMARKED)
    if not interval.is_calibrated(subject.constants):
        notes.append(UNCALIBRATED)
    if scores["band"] is None:
        notes.append(NO_BAND)
    return notes
