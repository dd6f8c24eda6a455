"""Teach the classes of your own cells from a few labels, with no pass of the network."""

import argparse
from pathlib import Path

from slidemeter.cli.options import add_export_option
from slidemeter.errors import UsageError
from slidemeter.tables import classes_in, number, printable, terminal_table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    steps = parser.add_subparsers(required=True, metavar="STEP")

    cells = steps.add_parser("cells", help=_learn.__doc__, description=_learn.__doc__)
    cells.set_defaults(run_step=_learn)
    add = cells.add_argument
    add("results", nargs="+", type=Path, metavar="RESULT", help="result folders, or their parent")
    add(
        "--labels",
        nargs="+",
        action="extend",
        default=[],
        type=Path,
        metavar="FILE",
        help="classed points or outlines, named as their images (default: a reviewer's classes)",
    )
    add("--out", type=Path, required=True, metavar="FILE", help="the new file, such as cells.json")
    add("--tumour", type=classes_in, default=[], metavar="A,B", help="the tumour's classes")
    add("--corrections", action="store_true", help="only wrongly classed nuclei were labelled")

    apply = steps.add_parser("apply", help=_apply.__doc__, description=_apply.__doc__)
    apply.set_defaults(run_step=_apply)
    add = apply.add_argument
    add("result", type=Path, metavar="RESULT", help="a result folder, which is left as it is")
    add("--cell-classifier", type=Path, required=True, metavar="FILE")
    add("--out", type=Path, required=True, metavar="DIR", help="where the new result goes")
    what = "what was scored, for the report's pictures"
    add("--image", nargs="+", action="extend", default=[], type=Path, metavar="SLIDE", help=what)
    add_export_option(apply)


def run(options: argparse.Namespace) -> int:
    return int(options.run_step(options))


def _learn(options: argparse.Namespace) -> int:
    """Fit a cell classifier to labelled nuclei of stored results, for --cell-classifier."""
    from slidemeter.learning.cells import wilson_percent
    from slidemeter.learning.classifier import write_classifier
    from slidemeter.learning.teaching import teach

    if options.out.exists():
        raise UsageError(f"{options.out} exists, and results may rest on it; choose another name")
    classifier, notes = teach(options.results, options.labels, options.tumour, options.corrections)
    write_classifier(classifier, options.out)

    def row(name: str, right: int, count: int) -> list[str]:
        low, high = wilson_percent(right, count)
        return [name, f"{count:,}", number(100 * right / count, 0), f"{low:.0f} to {high:.0f}"]

    accuracy = classifier.accuracy
    assert accuracy
    rows = [row(name, accuracy.right[name], count) for name, count in accuracy.labelled.items()]
    rows.append(row("All", sum(accuracy.right.values()), sum(accuracy.labelled.values())))
    print(f"Cross-validated, with {accuracy.held_out} held out:\n")
    print(terminal_table([["Class", "Nuclei", "Right (%)", "95% interval"], *rows]) + "\n")
    if accuracy.held_out != "images":
        notes.append("Expect less on other images. To measure that, label each class on several.")
    print("\n".join(map(printable, [*notes, f"Cell classifier: {options.out}"])))
    return 0


def _apply(options: argparse.Namespace) -> int:
    """Class a stored result's nuclei with a cell classifier, and score them again."""
    from slidemeter.cli.printing import in_full, tell
    from slidemeter.reclassing import reclassed

    exports = tuple(options.export)
    result = reclassed(options.result, options.cell_classifier, options.out, options.image, exports)
    print("\n".join(in_full(result)))
    if fault := result.record.shortfall:
        tell(f"{options.result}: {fault}")
    return 1 if fault else 0
