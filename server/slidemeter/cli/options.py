"""Options that several commands share."""

import argparse
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from slidemeter.assays.options import Option, flag_of
from slidemeter.assays.registry import ASSAYS, DEFAULT_ASSAY, options_of
from slidemeter.errors import UsageError
from slidemeter.tables import classes_in, names_in

if TYPE_CHECKING:
    from slidemeter.pipeline.settings import Settings

_OF_ASSAY = "of_assay_"


def add_scoring_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_mpp_option(parser)
    what = "GeoJSON or XML: score each marked region. For score, also a folder of such files"
    add("--roi", type=Path, metavar="FILE", help=what)
    add(
        "--roi-classes",
        type=classes_in,
        default=[],
        metavar="A,B",
        help="the classes of those regions to score (default: the only one, or the tumour's)",
    )
    add("--case", metavar="NAME", help="the inputs are crops of one tumour: give one result")
    add("--cutoffs", metavar="canine-mct|FILE", help="compare the result with cut-offs")
    add_export_option(parser)
    add("--json", action="store_true", help="print each result as a line of JSON, not a table")


def add_assay_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--assay", default=DEFAULT_ASSAY, metavar="|".join(ASSAYS))


def add_options_of_assays(parser: argparse.ArgumentParser) -> None:
    """Every assay's own options. `Settings` refuses those that the chosen assay does not have."""
    users: dict[str, dict[str, Option]] = defaultdict(dict)
    for assay in ASSAYS:
        with suppress(UsageError):  # another package's, which says why it fails once it is chosen
            for option in options_of(assay):
                users[option.name][assay] = option
    for name, by_assay in users.items():
        choices = dict.fromkeys(each for option in by_assay.values() for each in option.choices)
        what = "; ".join(f"{assay}: {option.help}" for assay, option in by_assay.items())
        parser.add_argument(
            flag_of(name),
            dest=_OF_ASSAY + name,
            metavar="|".join(choices)
            or ("FILE" if any(o.read for o in by_assay.values()) else "NAME"),
            help=what.replace("%", "%%"),
        )


def add_mpp_option(parser: argparse.ArgumentParser) -> None:
    what = "µm per pixel, in place of the file's own"
    parser.add_argument("--mpp", type=float, metavar="X", help=what)


def add_export_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--export",
        type=names_in,
        action="extend",
        default=[],
        metavar="geojson,labels,csv",
        help="also write these",
    )


def add_threads_option(parser: argparse.ArgumentParser) -> None:
    what = "default: one for each core, up to 16"
    parser.add_argument("--threads", type=int, metavar="N", help=what)


def add_model_option(parser: argparse.ArgumentParser) -> None:
    what = "your own model's folder, or the name of a shipped model"
    parser.add_argument(
        "--model", dest="models", action="append", default=[], metavar="DIR", help=what
    )


def add_device_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--device", default="auto", metavar="auto|cpu|cuda", help="where networks and kernels run")
    add_precision_option(parser, "auto")


def add_precision_option(parser: argparse.ArgumentParser, default: str | None) -> None:
    what = "auto: int8 on a CPU, if made; tf32 and fp16 need a GPU with TensorRT"
    parser.add_argument("--precision", default=default, metavar="auto|fp32|tf32|fp16", help=what)


def add_preparation_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--no-quality", dest="quality", action="store_false", help="score ink, folds and blur too")
    add("--stain", metavar="he|iron", help="state the stain, where its check is wrong")
    add(
        "--colour",
        type=names_in,
        default=(),
        metavar="icc,macenko|reinhard|histogram",
        help="apply the slide's ICC profile, or normalise it, or both",
    )
    add("--colour-reference", type=Path, metavar="IMAGE", help="the H&E to normalise it to")


def add_labelled_folder_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", type=Path, metavar="FOLDER", help="images, with GeoJSON, SlideRunner or masks")
    add("--mpp", type=float, metavar="X", help="µm per pixel, in place of the images' own")
    add(
        "--classes",
        type=lambda names: [name.strip() for name in names.split(",")],
        default=[],
        metavar="NAME,...",
        help="the classes that count; or, for a class map, what its values from 1 stand for",
    )


def add_triton_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--triton", metavar="HOST:PORT", help="run the network on this Triton server")
    add("--triton-tls", action="store_true", help="reach it over TLS")
    add("--triton-ca-file", type=Path, metavar="F", help="over TLS, trusting this authority")


def settings_of(options: argparse.Namespace) -> "Settings":
    """The settings that a command was given. Those that it has no option for keep defaults."""
    from slidemeter.pipeline.settings import Settings

    return Settings(**choices_of(options))


def choices_of(options: argparse.Namespace) -> dict[str, Any]:
    """The same as keywords of `Settings`, not yet checked against each other."""
    from slidemeter.inference.manifest_file import model_folder
    from slidemeter.inference.triton.target import triton_target
    from slidemeter.pipeline.settings import Settings, assay_of_models

    given: dict[str, Any] = vars(options) | {
        "models": tuple(map(model_folder, options.models)),
        "options": {
            name.removeprefix(_OF_ASSAY): value
            for name, value in vars(options).items()
            if name.startswith(_OF_ASSAY) and value is not None
        },
        "exports": tuple(options.export),
        "roi_classes": tuple(vars(options).get("roi_classes", ())),
        "triton": triton_target(options.triton, options.triton_tls, options.triton_ca_file),
    }
    if options.assay == DEFAULT_ASSAY:
        given["assay"] = assay_of_models(given["models"]) or DEFAULT_ASSAY
    return {f.name: given[f.name] for f in fields(Settings) if f.name in given}


def check_one_input(flags: Sequence[str], count: int) -> None:
    """Refuse options that describe one slide, if there are several inputs."""
    if flags and count > 1:
        raise UsageError(f"{flags[0]} belongs to one slide, and {count} inputs were given")
