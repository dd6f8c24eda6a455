"""The stages before the networks run. Each takes the area to search, and gives a better one."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import slidemeter_kernels as kernels
from slidemeter.annotations.regions import Marking
from slidemeter.assays.class_maps import TUMOUR_REACH_UM
from slidemeter.assays.registry import usable_assays
from slidemeter.pipeline.coverage import Coverage
from slidemeter.pipeline.detectors.artefacts import ArtefactDetector
from slidemeter.pipeline.shapes import ShapeGrid, standard_grid
from slidemeter.preparation.artefacts import Artefacts, fault_of
from slidemeter.preparation.coarse_map import CoarseMap
from slidemeter.preparation.colour import Reference, fit_colouring
from slidemeter.preparation.stain import (
    H_AND_E,
    IRON,
    OTHER,
    ROMANOWSKY,
    is_colourless,
    staining,
    white_balance,
)
from slidemeter.preparation.tissue import Tissue, find_tissue, tissue_cells
from slidemeter.results.record import Colouring, ImageRecord
from slidemeter.slides import Pixels, Scale, Slide
from slidemeter.tables import printable

_NEEDS = {H_AND_E: "H&E", IRON: "Prussian or Turnbull blue"}
_LOOKS = {
    H_AND_E: "H&E or another purple stain",
    IRON: "an iron stain",
    ROMANOWSKY: "a smear in a Romanowsky stain, such as Giemsa",
    OTHER: "neither H&E nor an iron stain",
}


@dataclass(frozen=True)
class OpenImage:
    """A slide with its scale, and with the marked regions and the assay's options placed on it."""

    path: Path
    slide: Slide
    scale: Scale
    marking: Marking | None
    options: Mapping[str, Any]

    @property
    def size_um(self) -> tuple[float, float]:
        return self.slide.width * self.scale.x, self.slide.height * self.scale.y

    @property
    def shape_grid(self) -> ShapeGrid:
        return standard_grid(self.slide.width, self.slide.height, self.scale)


@dataclass(frozen=True)
class SearchArea:
    """What the networks are to see of an image. With a `fault`, they see nothing."""

    tissue: Tissue
    # The tissue without its artefacts, and the part of that whose objects count.
    clean: CoarseMap
    coverage: Coverage
    fault: str | None
    artefacts: Artefacts | None = None
    artefact_mm2: dict[str, float] | None = None
    # The artefacts, and the tissue that was not inspected, where there may be more.
    unusable: CoarseMap | None = None
    recolour: Callable[[Pixels], Pixels] | None = None
    colouring: Colouring | None = None
    # What the stain looks like, if the user has stated another.
    overruled_stain: str | None = None


def map_tissue(image: OpenImage, stain: str, pool: Executor) -> SearchArea:
    """Tell tissue from glass."""
    tissue = find_tissue(image.slide, image.scale, pool, is_cytology=stain == IRON)
    coverage = Coverage(tissue.map, image.marking, image.scale)
    return SearchArea(tissue, tissue.map, coverage, tissue.fault())


def in_white_light(image: OpenImage, area: SearchArea) -> OpenImage:
    """The image as later stages read it: without a lamp's tint, and with glass for a surround."""
    return replace(image, slide=area.tissue.seen(image.slide, image.scale))


def leave_out_artefacts(
    image: OpenImage, area: SearchArea, stain: str, detector: ArtefactDetector
) -> SearchArea:
    """Take ink, folds, blur and edges out of the area. Too many of them are a fault."""
    inspected = area.coverage.searched(TUMOUR_REACH_UM)
    tissue, overview, light = area.tissue
    found = detector.find(image.slide, image.scale, inspected, overview)
    is_flawed = found.map.cells > 0
    if found.marks.any():  # a ring of ink is not tissue, and encloses none
        rest = tissue_cells(overview, tissue.cell_um, stain == IRON, found.marks)
        tissue = replace(tissue, cells=tissue.cells & (rest | is_flawed))
        if (rest := rest & ~found.marks).any():
            found = found.beside(rest)
    clean = replace(tissue, cells=tissue.cells & ~is_flawed)
    coverage = Coverage(clean, image.marking, image.scale, is_flawed)
    artefact_mm2 = found.areas_mm2(area.coverage.covered(), image.size_um)
    fault = fault_of(artefact_mm2, coverage.area_mm2(image.slide.width, image.slide.height))
    unusable = replace(tissue, cells=is_flawed | (tissue.cells & ~inspected.cells))
    return SearchArea(
        Tissue(tissue, overview, light), clean, coverage, fault, found, artefact_mm2, unusable
    )


def check_stain(
    image: OpenImage,
    area: SearchArea,
    stain: str,
    assay: str,
    pool: Executor,
    is_stated: bool = False,
) -> SearchArea:
    """Another stain than the assay needs is a fault, unless the user has stated the stain.

    An iron stain is also white-balanced, more closely than the light's correction does it.
    """
    if area.fault or stain not in _NEEDS:
        return area
    possible, glass = staining(image.slide, image.scale, area.clean, pool, area.unusable)
    # A slide may hold sections in two stains, so marked regions are judged by themselves.
    if possible != {OTHER} and image.marking:
        covered = area.coverage.covered()
        possible = staining(image.slide, image.scale, covered, pool, area.unusable).possible
    if stain not in possible and is_stated:
        area = replace(area, overruled_stain=_LOOKS[min(possible)])
    elif stain not in possible:
        (found,) = possible
        fitting = " or ".join(each.name for each in usable_assays() if each.stain == found)
        remedy = f"for {found}, choose the assay {fitting}" if fitting else "no assay fits it"
        cause = f"{assay} needs {_NEEDS[stain]}, and this looks like {_LOOKS[found]}"
        return replace(area, fault=f"wrong stain: {cause}; {remedy}")
    # The shade of a bubble is darker than glass, and the dust in it looks like nuclei.
    if stain == H_AND_E and is_colourless(area.tissue.overview, area.clean):
        return replace(area, fault="no stained tissue was found")
    if stain == IRON and (levels := white_balance(glass)):
        return replace(area, recolour=lambda rgb: np.asarray(Image.fromarray(rgb).point(levels)))
    return area


def fit_colours(
    image: OpenImage,
    area: SearchArea,
    methods: Sequence[str],
    reference: Reference | None,
    pool: Executor,
) -> SearchArea:
    """Estimate the one change of colours that `--colour` asks for."""
    covered = area.coverage.covered()
    if area.fault or not covered.cells.any():
        return area
    table, colouring = fit_colouring(
        image.slide, image.scale, covered, methods, reference, pool, area.unusable
    )
    recolour = area.recolour if table is None else partial(kernels.recolour, table=table)
    return replace(area, recolour=recolour, colouring=colouring)


def image_record(image: OpenImage, area: SearchArea, sha256: str) -> ImageRecord:
    slide = image.slide
    return ImageRecord(
        name=printable(image.path.name or image.path.resolve().name),
        sha256=sha256,
        format=slide.format,
        reader=slide.reader,
        width_px=slide.width,
        height_px=slide.height,
        **image.scale.as_record(),
        shape_pixel_px=image.shape_grid.pixel_px,
        qupath_origin_px=slide.bounds_origin,
        analysed_area_mm2=area.coverage.area_mm2(slide.width, slide.height),
        fault=area.fault,
        colour=area.colouring,
        artefact_mm2=area.artefact_mm2,
    )
