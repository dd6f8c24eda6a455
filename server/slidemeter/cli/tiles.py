"""Write slides' tiles of clean tissue at a chosen scale, with their masks and an index."""

import argparse
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from slidemeter.cli.options import add_mpp_option, add_threads_option
from slidemeter.errors import InputError, UsageError
from slidemeter.tables import classes_in, printable

if TYPE_CHECKING:
    from slidemeter.inference.manifest import Model
    from slidemeter.pipeline.detection import Progress
    from slidemeter.pipeline.tiler import Origin, Tiler
    from slidemeter.sheets import SlideRow

TILE_PX = 256
TILE_MPP = 0.5
ANY_STAIN = "any"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_input_options(parser)
    what = f"a tile's side (default: {TILE_PX})"
    parser.add_argument("--tile-px", type=int, default=TILE_PX, metavar="PX", help=what)
    add_tiling_options(parser, f"{TILE_MPP}")


def add_input_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("inputs", nargs="*", type=Path, metavar="INPUT", help="slides, images or folders of them")
    add("--sheet", type=Path, metavar="FILE", help="a table of slide, and perhaps roi and mpp")
    add("--out", type=Path, required=True, metavar="DIR")
    what = "take tiles in marked regions: GeoJSON or XML, or a folder of files named as the slides"
    add("--roi", type=Path, metavar="FILE|DIR", help=what)


def add_tiling_options(parser: argparse.ArgumentParser, usual_mpp: str) -> None:
    add = parser.add_argument
    add("--tile-mpp", type=float, metavar="X", help=f"µm per pixel of tiles (default: {usual_mpp})")
    add("--overlap", type=int, default=0, metavar="PX", help="of neighbouring tiles (default: 0)")
    add("--random", type=int, metavar="N", help="so many tiles at random, in place of the grid")
    add("--seed", type=int, default=0, metavar="N", help="of all that is random (default: 0)")
    what = "the least share of a tile that is tissue (default: 0.5)"
    add("--tissue-share", type=float, default=0.5, metavar="X", help=what)
    what = "the classes of the marked regions to take (default: the only one, or the tumour's)"
    add("--roi-classes", type=classes_in, default=[], metavar="A,B", help=what)
    add_mpp_option(parser)
    add("--overrule", action="store_true", help="--mpp is for every file, even in a mixed batch")
    add("--no-quality", dest="quality", action="store_false", help="take ink, folds and blur too")
    add("--stain", choices=("he", "iron", ANY_STAIN), help="state the stain; any is not checked")
    add_threads_option(parser)


def run(options: argparse.Namespace) -> int:
    from slidemeter.pipeline.tile_folder import write_tiles

    named = named_slides(options)
    with tiler_of(options, [row for row, _ in named]) as tiler:
        made = list(each_slide(named, options.out, "", partial(write_tiles, tiler)))
    return summed_up(made, len(named), options.out)


def named_slides(options: argparse.Namespace) -> list[tuple["SlideRow", str]]:
    """The slides that were given, each with the name of its output."""
    from slidemeter.pipeline.tiler import output_names
    from slidemeter.sheets import raising, read_slide_sheet
    from slidemeter.slides import find_slides
    from slidemeter_client.cohorts import gather
    from slidemeter_client.slide_sheets import Faults

    if bool(options.inputs) == bool(options.sheet):
        raise UsageError("give either slides or --sheet")
    if options.sheet and options.roi:
        raise UsageError("with --sheet, give the regions in its column roi")
    if options.sheet:
        rows = read_slide_sheet(options.sheet)
    else:
        faults, found = Faults(None), raising(UsageError, gather)
        inputs = found(options.inputs, None, find_slides, faults, assay="", roi=options.roi)
        raising(UsageError, faults.check)()
        rows = [row for each in inputs for row in each.rows]
    return list(zip(rows, output_names(rows), strict=True))


def tiler_of(
    options: argparse.Namespace, rows: Sequence["SlideRow"], encoder: "Model | None" = None
) -> "Tiler":
    """It checks the rows too. An encoder sets the tiles' size, and their usual scale and stain."""
    from slidemeter.inference.manifest_file import COARSER_BY
    from slidemeter.inference.triton.target import triton_target
    from slidemeter.pipeline.settings import Settings
    from slidemeter.pipeline.tiler import Tiler, Tiling, lacks_scale, read_marking
    from slidemeter.preparation.stain import STAIN_NAMES
    from slidemeter.slides.scale import check_mpp

    usual_mpp, usual_stain = (encoder.mpp, encoder.stain) if encoder else (TILE_MPP, ANY_STAIN)
    tile_mpp = usual_mpp if options.tile_mpp is None else options.tile_mpp
    coarser_by = encoder.coarsest_mpp / encoder.mpp if encoder else COARSER_BY
    tiling = Tiling(
        tile_mpp=tile_mpp,
        tile_px=encoder.tile_px if encoder else options.tile_px,
        coarsest_mpp=round(coarser_by * tile_mpp, 3),
        stain=STAIN_NAMES.get(options.stain, options.stain or usual_stain),
        is_stain_stated=bool(options.stain),
        overlap_px=options.overlap,
        random=options.random,
        seed=options.seed if options.random else 0,
        tissue_share=options.tissue_share,
        quality=options.quality,
        roi_classes=tuple(options.roi_classes),
    )
    if tiling.roi_classes and not any(row.roi for row in rows):
        raise UsageError("--roi-classes chooses among marked regions, and none are given")
    for row in rows:
        check_mpp(row.mpp)
        if row.roi:
            read_marking(row.roi, tiling.roi_classes)
    may_be_mixed = options.mpp and len(rows) > 1 and not options.overrule
    is_mixed = may_be_mixed and any(lacks_scale(row.slide) for row in rows if not row.mpp)
    triton = triton_target(vars(options).get("triton"))
    threads = Settings(threads=options.threads, triton=triton).thread_count
    return Tiler(tiling, threads, options.mpp, bool(is_mixed))


def each_slide(
    named: Sequence[tuple["SlideRow", str]],
    out: Path,
    suffix: str,
    make: Callable[["SlideRow", Path, "Progress"], tuple["Origin", bool]],
) -> Iterator[tuple["SlideRow", Path, "Origin"]]:
    """What `make` makes of each slide, and where. One that fails is told of, and passed over."""
    from tqdm import tqdm

    from slidemeter.cli.printing import tell

    def progress(done: int, total: int) -> None:
        bar.total = total
        bar.update(done - bar.n)

    for row, name in named:
        try:
            with tqdm(desc=name, unit="tile", leave=False, disable=None) as bar:
                origin, was_there = make(row, path := out / f"{name}{suffix}", progress)
        except InputError as error:
            tell(f"{row.slide}: {error}")
            continue
        unchanged = " (unchanged, and skipped)" if was_there else ""
        tell(" ".join([f"{name}: {origin.tile_count:,} tile(s){unchanged}.", *origin.notes]))
        yield row, path, origin


def summed_up(made: Sequence[tuple["SlideRow", Path, "Origin"]], wanted: int, out: Path) -> int:
    """Returns the exit status."""
    tiles = sum(origin.tile_count for *_, origin in made)
    print(printable(f"{tiles:,} tile(s) of {len(made):,} of {wanted:,} slide(s): {out}"))
    return int(len(made) < wanted)
