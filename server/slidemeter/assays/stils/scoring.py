"""sTILs, from stored cells and a map of the tissue."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slidemeter.annotations.outlines import rasterised
from slidemeter.annotations.regions import Region
from slidemeter.assays.class_maps import associated_stroma, region_cells
from slidemeter.assays.squares import SIDE_UM, Squares
from slidemeter.assays.subject import Assessment, Subject, Tally
from slidemeter.preparation.coarse_map import ClassMap, Mask
from slidemeter.results.notes import UNMARKED, Note
from slidemeter.results.objects import Objects, rows_of_crop
from slidemeter.results.record import ImageRecord, Scores

LYMPHOCYTE = "lymphocyte"
LEAST_STROMA_MM2 = 0.0025
LEAST_TISSUE_LISTED_MM2 = 0.05 * (SIDE_UM / 1000) ** 2
NO_STROMA = "no tumour-associated stroma was found"
_UNMARKED = Note(
    UNMARKED,
    "In situ carcinoma and normal lobules can be taken for tumour, as the invasive tumour was "
    "not marked.",
)

# Tissue in mm², tumour-associated stroma in mm², and the lymphocytes in that stroma.
Amounts = NDArray[np.float64]


def assess(objects: Objects, subject: Subject) -> Assessment:
    cells = objects.columns(("x", "y", "crop", "class"))
    is_lymphocyte = cells.pop("class") == LYMPHOCYTE
    cells = {name: column[is_lymphocyte] for name, column in cells.items()}
    cell_um2, by_image, by_region, fields = subject.constants["lymphocyte_um2"], [], [], []
    for crop, image, classes in subject.mapped_images():
        rows = rows_of_crop(cells, crop)
        census = _Census(image, classes, subject.regions, cells["x"][rows], cells["y"][rows])
        by_square = census.by_square(subject.tally)
        by_image.append(by_square.sum(axis=0))
        by_region += [census.in_region(region) for region in subject.regions]
        for index in np.flatnonzero(by_square[:, 0] >= LEAST_TISSUE_LISTED_MM2).tolist():
            scores = stils_scores(by_square[index], cell_um2)
            fields.append({"crop": crop, **Squares(image).place(index), **scores})

    by_part = by_image if subject.is_case else by_region
    parts = subject.parts([stils_scores(each, cell_um2) for each in by_part], "band", NO_STROMA)
    lost = subject.unsearched(parts)
    scores = stils_scores(np.sum(by_image, axis=0), cell_um2)
    is_scored = scores["band"] is not None
    notes = [_UNMARKED] if is_scored and subject.scope == "all_tissue" else []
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


def counted_stroma(regions: Sequence[Region], image: ImageRecord, classes: ClassMap) -> Mask:
    """The cells of the map in which lymphocytes count."""
    return associated_stroma(classes) & region_cells(regions, image, classes)


def stils_scores(amounts: Amounts, cell_um2: float) -> Scores:
    """The scores of an area. With next to no stroma it has no sTILs, which is not zero."""
    tissue_mm2, stroma_mm2, count = amounts.tolist()
    density = count / stroma_mm2 if stroma_mm2 >= LEAST_STROMA_MM2 else None
    percent = None if density is None else min(density * cell_um2 / 1e4, 100.0)
    return {
        "count": round(count),
        "stils_percent": percent,
        "stroma_percent": 100 * stroma_mm2 / tissue_mm2 if tissue_mm2 else None,
        "lymphocytes_per_mm2": density,
        "stroma_mm2": stroma_mm2,
        "band": None if percent is None else band_of(percent),
    }


def band_of(percent: float) -> str:
    return "10 or below" if percent <= 10 else "above 10, to 40" if percent <= 40 else "above 40"


class _Census:
    """One image's tissue, stroma and lymphocytes, on the cells of its class map."""

    def __init__(
        self,
        image: ImageRecord,
        classes: ClassMap,
        regions: Sequence[Region],
        x: NDArray[Any],
        y: NDArray[Any],
    ) -> None:
        self._image, self._classes = image, classes
        self._cell_mm2, width = classes.cell_um**2 / 1e6, classes.cells.shape[1]
        inside = region_cells(regions, image, classes) & (classes.cells > 0)
        stroma = associated_stroma(classes) & inside
        # 0 is neither, 1 is other tissue and 2 is the stroma.
        self._kinds = inside.view(np.uint8) + stroma.view(np.uint8)
        rows, columns = classes.cell_at(x * image.mpp_x, y * image.mpp_y)
        self._lymphocytes = np.sort((rows * width + columns)[stroma[rows, columns]])

    def by_square(self, tally: Tally) -> Amounts:
        squares, (height, width) = Squares(self._image), self._kinds.shape
        x_um, y_um = ((np.arange(n) + 0.5) * self._classes.cell_um for n in (width, height))
        kinds = np.zeros((squares.count, 3), np.int64)
        for top in range(0, height, 256):
            places = squares.at(x_um[None], y_um[top : top + 256, None])
            kinds += tally(places, self._kinds[top : top + 256], squares.count, 3)
        places = squares.at(x_um[self._lymphocytes % width], y_um[self._lymphocytes // width])
        counts = tally(places, np.zeros(len(places)), squares.count, 1)
        areas = np.column_stack([kinds[:, 1] + kinds[:, 2], kinds[:, 2]]) * self._cell_mm2
        return np.hstack([areas, counts])

    def in_region(self, region: Region) -> Amounts:
        shapes, _ = rasterised([region.area], self._image.size_px(self._classes.cell_um))
        kinds, count, (height, width) = np.zeros(3, np.int64), 0, self._kinds.shape
        for row, start, stop in np.minimum(
            shapes.runs[shapes.runs[:, 0] < height], [height, width, width]
        ):
            kinds += np.bincount(self._kinds[row, start:stop], minlength=3)
            count += int(
                np.ptp(np.searchsorted(self._lymphocytes, row * width + np.array([start, stop])))
            )
        return np.array([(kinds[1] + kinds[2]) * self._cell_mm2, kinds[2] * self._cell_mm2, count])
