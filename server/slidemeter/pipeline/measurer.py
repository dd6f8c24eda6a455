"""Scoring a user's own masks or outlines, which is the paper's manual morphometry."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from slidemeter.annotations.outlines import rasterised, read_nuclei
from slidemeter.annotations.regions import holds, placed, united
from slidemeter.assays.nuclear_statistics import LARGEST_NUCLEUS_UM2
from slidemeter.errors import InputError, ScaleError, UsageError
from slidemeter.exports.pictures import Pictures
from slidemeter.pipeline.builder import Analysed, ResultBuilder, building, provenance_of
from slidemeter.pipeline.settings import Settings
from slidemeter.pipeline.shapes import ShapeGrid, measured, standard_grid
from slidemeter.results.notes import OUTLINES_FILE_NOTE, SCALE_OVERRULED, Note
from slidemeter.results.objects import ObjectWriter, Outlined
from slidemeter.results.publishing import OutputFolder
from slidemeter.results.record import ImageRecord, Scope
from slidemeter.results.result import Result
from slidemeter.slides import Scale, Slide, open_slide, resolve_scale
from slidemeter.slides.fingerprint import Fingerprint
from slidemeter.slides.masks import read_mask
from slidemeter.slides.opening import sniff
from slidemeter.slides.scale import AGREEMENT, FINEST_MPP
from slidemeter.tables import printable

COARSEST_MPP = 1.0
WIDEST_NUCLEUS_UM = 500.0
_OUTLINES_AT_ONCE = 8192


@dataclass(frozen=True)
class _Drawing:
    parts: list[Outlined]
    format: str
    reader: str
    size_px: tuple[int, int]
    scale: Scale
    grid: ShapeGrid
    notes: list[str]
    oversized: int


class Measurer:
    """Scores masks or outlines that a user supplies.

    `image` is the slide that was drawn on: it gives the scale, the edges and the pictures.
    `classes` names the outlines' classes, or the masks' values, that are measured.
    """

    def __init__(
        self, settings: Settings, image: Path | None, stratified: bool, classes: Sequence[str] = ()
    ) -> None:
        if stratified and settings.roi:
            raise UsageError("--stratified takes the outlines as they are, without --roi")
        self.settings = settings
        self._image, self._is_stratified = image, stratified
        self._classes = tuple(dict.fromkeys(classes))
        self._marking = settings.load_regions()
        self._cutoffs = settings.load_cutoffs("hand")

    def score(
        self, paths: Sequence[Path], case: str | None = None, out: OutputFolder | None = None
    ) -> Result:
        if case is not None and (self._image or self._is_stratified):
            raise UsageError("--image and --stratified take one file, and cannot go with --case")
        with building(self.settings, paths, case, out) as builder:
            for path in paths:
                with builder.next_image(path) as writer:
                    builder.images.append(self._measure(path, writer, builder))
            provenance = provenance_of(self.settings, "outlines", self._cutoffs)
            if self._classes:
                provenance.settings["classes"] = printable(", ".join(self._classes))
            scope: Scope = "stratified" if self._is_stratified else "outlines"
            return builder.finish(provenance, scope, keep=[self._image] if self._image else [])

    def _measure(self, path: Path, writer: ObjectWriter, builder: ResultBuilder) -> Analysed:
        slide = self._open_image()
        read = self._read_mask if sniff(path) else self._read_outlines
        with Fingerprint([path]) as fingerprint, builder.clock.stage("objects"):
            drawing, sha256 = read(path, slide), fingerprint.sha256()
        parts, scale, (width, height) = drawing.parts, drawing.scale, drawing.size_px
        origin = slide.bounds_origin if slide else (0, 0)
        area_px, marking = width * height, None
        if self._marking:
            marking = placed(self._marking, origin, width, height)
            marked = united(marking.regions)
            parts = [p.where(holds(marked, p.columns["x"], p.columns["y"])) for p in parts]
            area_px = marked.area
        for part in parts:
            writer.add(*part, builder.crop)
        record = ImageRecord(
            name=printable(path.name),
            sha256=sha256,
            format=drawing.format,
            reader=drawing.reader,
            width_px=width,
            height_px=height,
            **scale.as_record(),
            shape_pixel_px=drawing.grid.pixel_px,
            qupath_origin_px=origin,
            analysed_area_mm2=area_px * scale.x * scale.y / 1e6,
        )
        pictures = Pictures(record, partial(open_slide, slide.path) if slide else None, None)
        notes = [Note(OUTLINES_FILE_NOTE, text) for text in drawing.notes]
        if scale.note:
            notes.append(Note(SCALE_OVERRULED, scale.note))
        if drawing.oversized:
            text = f"{drawing.oversized} object(s) too large for a nucleus are left out."
            notes.append(Note(OUTLINES_FILE_NOTE, text))
        return Analysed(record, pictures, marking, notes, drawing.oversized)

    def _open_image(self) -> Slide | None:
        try:
            return open_slide(self._image) if self._image else None
        except InputError as error:
            raise UsageError(f"--image {self._image}: {error}") from error

    def _read_mask(self, path: Path, slide: Slide | None) -> _Drawing:
        """A mask is measured on its own pixels, which another grid would only blur."""
        mask = read_mask(path, self._classes)
        if slide and (slide.width, slide.height) != (mask.width, mask.height):
            raise InputError(
                f"the mask is {mask.width} x {mask.height} px, and --image is "
                f"{slide.width} x {slide.height}; they must match"
            )
        stated = slide.stated_scale if slide else None
        scale = resolve_scale(stated or mask.stated_scale, self.settings.mpp)
        scale.require(FINEST_MPP, COARSEST_MPP, self.settings.assay)
        if abs(scale.x / scale.y - 1) > AGREEMENT:
            raise ScaleError("the mask's pixels are not square; resample it")
        top, left, bottom, right = mask.shapes.boxes().T
        if ((bottom - top == mask.height) & (right - left == mask.width)).any():
            raise InputError(
                "one object spans the whole mask; its background must be zero, or else name the "
                "nuclei's values with --classes"
            )
        fits = _of_nuclear_size(mask.shapes.areas(), np.maximum(bottom - top, right - left), scale)
        size = mask.width, mask.height
        grid = ShapeGrid(*size, (1.0, 1.0), scale.x * scale.y)
        parts, oversized = [measured(mask.shapes.where(fits), grid)], int((~fits).sum())
        return _Drawing(parts, mask.format, mask.reader, size, scale, grid, mask.notes, oversized)

    def _read_outlines(self, path: Path, slide: Slide | None) -> _Drawing:
        drawn = read_nuclei(path, self._classes, self._image.name if self._image else None)
        scale = resolve_scale(slide.stated_scale if slide else None, self.settings.mpp)
        scale.require(FINEST_MPP, COARSEST_MPP, self.settings.assay)
        origin = slide.bounds_origin if slide and drawn.is_from_qupath else (0, 0)
        left, top, right, bottom = (drawn.traits[:, :4] + (*origin, *origin)).T
        fits = _of_nuclear_size(drawn.traits[:, 4], np.maximum(bottom - top, right - left), scale)
        if slide and ((left >= slide.width) | (top >= slide.height)).any():
            raise InputError("an outline lies outside --image; it was drawn on another")
        # Without the image, its far edges are unknown and cut nothing.
        size = (slide.width, slide.height) if slide else self._extent(right.max(), bottom.max())
        grid = standard_grid(*size, scale)
        parts, fitting = [], np.flatnonzero(fits)
        for rows in np.split(fitting, range(_OUTLINES_AT_ONCE, len(fitting), _OUTLINES_AT_ONCE)):
            shapes, kept = rasterised(drawn.drawings.where(rows), grid.pixel_px, origin)
            parts.append(measured(shapes, grid))
            parts[-1].columns["on_edge"] |= drawn.marked_on_edge[rows[kept]]
        notes = list(drawn.notes)
        if lost := int(fits.sum()) - sum(len(part.shapes) for part in parts):
            notes.append(f"{lost} outline(s) too small to hold a 0.25 µm pixel are left out.")
        return _Drawing(
            parts, drawn.format, "Shapely", size, scale, grid, notes, int((~fits).sum())
        )

    def _extent(self, right: float, bottom: float) -> tuple[int, int]:
        """An image size that holds every outline and every region, with room to spare."""
        for region in self._marking.regions if self._marking else ():
            right, bottom = np.maximum((right, bottom), region.area.bounds[2:])
        return max(int(right), 0) + 16, max(int(bottom), 0) + 16


def _of_nuclear_size(area_px: np.ndarray, width_px: np.ndarray, scale: Scale) -> np.ndarray:
    fits = area_px * scale.x * scale.y <= LARGEST_NUCLEUS_UM2
    fits &= width_px * scale.mpp <= WIDEST_NUCLEUS_UM
    if 2 * fits.sum() < len(fits):
        raise InputError(
            f"most objects are over {LARGEST_NUCLEUS_UM2:,g} µm², which is no nucleus; check the "
            "scale, and that these are not regions"
        )
    return np.asarray(fits)
