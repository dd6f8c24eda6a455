"""The options and the output that every study has."""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

from slidemeter.tables import printable


def names(text: str) -> list[str]:
    if not all(found := [name.strip() for name in text.split(",")]):
        raise ValueError(text)
    return found


def numbers(text: str) -> list[float]:
    return [float(each) for each in text.split(",")]


def add_list(
    parser: argparse.ArgumentParser, option: str, metavar: str, help: str, kind: Any = names
) -> None:
    parser.add_argument(option, type=kind, action="extend", default=[], metavar=metavar, help=help)


def add_shared_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", type=Path, metavar="FILE", help="a CSV, TSV or xlsx table")
    add_list(parser, "--categories", "LOW,...,HIGH", "the readers' categories, in order")
    repeated: dict[str, Any] = {"action": "append", "default": []}
    add("--where", metavar="COL=A,B", help="keep only these rows; also !=, < and >", **repeated)
    add("--results", type=Path, metavar="DIR", help="result folders, or summary.csv", **repeated)
    add("--out", type=Path, metavar="DIR", help="write a page with plots, and JSON")
    add("--json", action="store_true", help="print JSON, not tables")


def show(options: argparse.Namespace, figures: dict[str, Any], readings: Any = None) -> None:
    """Print a study's figures, and with `--out` write its page, which plots the `readings`."""
    from slidemeter.study.report import as_text, write_page

    if options.out:
        page = write_page(figures, readings, options.file.name, options.out)
        print(printable(f"Page: {page}"), file=sys.stderr)
    print(json.dumps(figures, allow_nan=False) if options.json else as_text(figures))
