"""Cutting slides into whole tiles, after the same stages as scoring."""

from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import msgspec

from slidemeter.annotations.classes import is_named
from slidemeter.annotations.features import classed_by_name
from slidemeter.annotations.formats import read_annotation_file
from slidemeter.annotations.regions import Marking, placed, read_regions
from slidemeter.errors import InputError, ScaleError, UsageError
from slidemeter.inference.foreign import MAX_TILE_PX
from slidemeter.inference.manifest import LEAST_TILE_PX, TILE_MPP_RANGE
from slidemeter.pipeline import stages
from slidemeter.pipeline.detectors.artefacts import ArtefactDetector
from slidemeter.pipeline.whole_tiles import Corners, TileFrame, TilePlacer
from slidemeter.results.record import ImageRecord
from slidemeter.sheets import SlideRow
from slidemeter.slides import Grid, open_slide, resolve_scale, slide_name
from slidemeter.slides.fingerprint import Fingerprint, files_sha256
from slidemeter.slides.scale import check_mpp
from slidemeter_client.folders import safe_name

FORMAT = 1
MOST_RANDOM_TILES = 1_000_000
# Tiles are planned this many at a time, so that their plans do not grow with the slide.
TILES_AT_ONCE = 2048


class Tiling(msgspec.Struct, frozen=True, kw_only=True):
    """The options of `slidemeter tiles`. Making one raises `UsageError` if they are unusable."""

    tile_mpp: float
    tile_px: int
    coarsest_mpp: float
    stain: str
    is_stain_stated: bool = False
    overlap_px: int = 0
    random: int | None = None
    seed: int = 0
    tissue_share: float = 0.5
    quality: bool = True
    roi_classes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for flag, value, least, most in (
            ("--tile-mpp", self.tile_mpp, *TILE_MPP_RANGE),
            ("--tile-px", self.tile_px, LEAST_TILE_PX, MAX_TILE_PX),
            ("--overlap", self.overlap_px, 0, self.tile_px * 7 // 8),
            ("--random", 1 if self.random is None else self.random, 1, MOST_RANDOM_TILES),
            ("--seed", self.seed, 0, 2**32),
            ("--tissue-share", self.tissue_share, 0.01, 1),
        ):
            if not least <= value <= most:
                raise UsageError(f"{flag} must be from {least:,} to {most:,}, not {value}")
        if self.overlap_px and self.random:
            raise UsageError("--overlap is for tiles on a grid, and cannot go with --random")


class Origin(msgspec.Struct, frozen=True):
    """What a slide's tiles or features were made from, and how."""

    format: int
    slide: ImageRecord
    # The size and time of each of the slide's files, by which a rerun need not hash them.
    stamps: list[tuple[int, int]]
    tiling: Tiling
    roi_sha256: str | None
    tile_count: int
    notes: list[str]
    # Stands for the encoder's weights and its input's normalisation.
    encoder: str | None = None
    inference: dict[str, str] = {}


@dataclass(frozen=True)
class TiledSlide:
    """An open slide, and the `corners` of its tiles."""

    frame: TileFrame
    area: stages.SearchArea
    placer: TilePlacer
    corners: Corners
    origin: Origin

    def in_parts(self) -> Iterator[Corners]:
        starts = range(0, len(self.corners), TILES_AT_ONCE)
        return (self.corners[start : start + TILES_AT_ONCE] for start in starts)


class Tiler:
    """The threads and the artefact model with which slides are tiled, one after another.

    `mpp` is for the slides whose rows give none, and as in `Settings`.
    """

    def __init__(
        self, tiling: Tiling, threads: int, mpp: float | None = None, mpp_is_fallback: bool = False
    ) -> None:
        check_mpp(mpp)
        self.tiling, self.threads, self._given_scale = tiling, threads, (mpp, mpp_is_fallback)
        self.pool = ThreadPoolExecutor(threads, "slidemeter")
        self._artefacts = ArtefactDetector(self.pool, threads) if tiling.quality else None

    @contextmanager
    def opened(self, row: SlideRow) -> Iterator[TiledSlide]:
        """Raises `InputError` if the slide has no tile, or has changed by the end."""
        tiling, image = self.tiling, self._open(row)
        stamps = _stamps(image)
        with Fingerprint(image.slide.files) as fingerprint:
            image, area = self._prepared(image)
            frame = TileFrame(
                image, Grid(image.slide, image.scale, tiling.tile_mpp), tiling.tile_px
            )
            placer = TilePlacer(frame, area, tiling.tissue_share)
            if tiling.random:
                corners = placer.at_random(tiling.random, tiling.seed)
            else:
                corners = placer.on_grid(tiling.overlap_px)
            if not len(corners):
                side_um = tiling.tile_px * tiling.tile_mpp
                raise InputError(f"no whole tile of {side_um:g} µm lies in clean tissue")
            record = stages.image_record(image, area, fingerprint.sha256())
            notes = [*self._notes(image, area, len(corners))]
            origin = Origin(FORMAT, record, stamps, tiling, _roi_sha256(row), len(corners), notes)
            yield TiledSlide(frame, area, placer, corners, origin)
            fingerprint.sha256()

    def unchanged(
        self, row: SlideRow, stored: bytes, place: Path, encoder: str | None = None
    ) -> Origin:
        """The `stored` origin of what is at `place`. Raises `InputError` unless it is the row's."""
        try:
            origin = msgspec.json.decode(stored, type=Origin)
        except (msgspec.DecodeError, UsageError) as error:
            raise InputError(f"{place} is in the way; choose another --out") from error
        image, then = self._open(row), origin.slide
        is_same_slide = origin.stamps == _stamps(image) and then.name == row.slide.name
        for what, is_same in (
            ("another format", origin.format == FORMAT),
            ("another slide", is_same_slide or then.sha256 == files_sha256(image.slide.files)),
            ("another scale", (then.mpp_x, then.mpp_y) == (image.scale.x, image.scale.y)),
            ("another encoder", origin.encoder == encoder),
            ("other regions", origin.roi_sha256 == _roi_sha256(row)),
            ("other options", origin.tiling == self.tiling),
        ):
            if not is_same:
                raise InputError(f"{place} was made with {what}; delete it, or use another folder")
        return origin

    def _open(self, row: SlideRow) -> stages.OpenImage:
        slide, tiling = open_slide(row.slide), self.tiling
        given = (row.mpp, False) if row.mpp else self._given_scale
        scale = resolve_scale(slide.stated_scale, *given)
        scale.require(0, tiling.coarsest_mpp, f"a tile of {tiling.tile_mpp:g} µm/px")
        marking = None
        if row.roi:
            frame = slide.bounds_origin, slide.width, slide.height
            marking = placed(read_marking(row.roi, tiling.roi_classes), *frame)
        return stages.OpenImage(row.slide, slide, scale, marking, {})

    def _prepared(self, image: stages.OpenImage) -> tuple[stages.OpenImage, stages.SearchArea]:
        stain, detector = self.tiling.stain, self._artefacts
        area = stages.map_tissue(image, stain, self.pool)
        image = stages.in_white_light(image, area)
        if detector and not area.fault and image.scale.mpp <= detector.model.coarsest_mpp:
            area = stages.leave_out_artefacts(image, area, stain, detector)
        if area.fault:
            raise InputError(area.fault)
        is_stated = self.tiling.is_stain_stated
        area = stages.check_stain(image, area, stain, "the encoder", self.pool, is_stated)
        if area.fault:
            raise InputError(f"{area.fault.partition(';')[0]}; to take it anyway, give --stain any")
        return image, area

    def _notes(self, image: stages.OpenImage, area: stages.SearchArea, count: int) -> Iterator[str]:
        yield from filter(None, [image.scale.note])
        yield from (note.text for note in area.tissue.light.notes(image.path.name))
        yield from image.marking.notes if image.marking else ()
        if self._artefacts and not area.artefacts:
            yield "Artefacts were not looked for, as the slide is too coarse."
        if count < (self.tiling.random or 0):
            yield f"Only {count:,} places for a tile were found."

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self.pool.shutdown(cancel_futures=True)


def read_marking(roi: Path, classes: Sequence[str]) -> Marking:
    """A slide's regions. In a cohort, each slide need have only some of the `classes`."""
    with suppress(InputError):  # `read_regions` words it
        found = {
            f.classification for f in classed_by_name(read_annotation_file(roi).features, classes)
        }
        classes = [c for c in classes if any(is_named(name, c) for name in found)] or classes
    return read_regions(roi, classes)


def lacks_scale(path: Path) -> bool:
    """Whether a slide opens, and states no plausible scale."""
    try:
        resolve_scale(open_slide(path).stated_scale, None)
    except InputError as error:
        return isinstance(error, ScaleError)
    return False


def output_names(rows: Sequence[SlideRow]) -> list[str]:
    """Each slide's own name. Those that share it get their folders' too, then their endings."""
    paths = [row.slide.absolute() for row in rows]
    names = [safe_name(slide_name(path)) for path in paths]
    longer: list[Any] = [lambda p, name: f"{p.parent.name}-{name}", lambda p, name: name + p.suffix]
    for lengthened in (*longer, None):
        counts = Counter(name.casefold() for name in names)
        for index in (i for i, name in enumerate(names) if counts[name.casefold()] > 1):
            if not lengthened:
                raise UsageError(f"{paths[index]} is given twice, or another slide has its name")
            names[index] = safe_name(lengthened(paths[index], names[index]))
    return names


def _stamps(image: stages.OpenImage) -> list[tuple[int, int]]:
    return [(each.st_size, each.st_mtime_ns) for each in map(Path.stat, image.slide.files)]


def _roi_sha256(row: SlideRow) -> str | None:
    return files_sha256([row.roi]) if row.roi else None
