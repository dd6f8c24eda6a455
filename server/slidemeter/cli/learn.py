"""Learn your own classes of cells from a few labels, or a label of whole slides from a sheet."""

import argparse
from pathlib import Path

from slidemeter.cli import embed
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

    slides = steps.add_parser("slides", help=_slides.__doc__, description=_slides.__doc__)
    slides.set_defaults(run_step=_slides)
    add = slides.add_argument
    add("sheet", type=Path, metavar="SHEET", help="a table of slide, patient and the label")
    add("--label", required=True, metavar="COLUMN", help="the column to learn")
    what = "its values to predict, unless it is yes or no"
    add("--positive", type=classes_in, default=[], metavar="A,B", help=what)
    add("--patient", metavar="COLUMN", help="whose each slide is (default: patient, or else case)")
    what = "the slides' features; those that are not there yet are made"
    add("--features", type=Path, required=True, metavar="DIR", help=what)
    add("--out", type=Path, required=True, metavar="DIR", help="the new model folder")
    add("--folds", type=int, default=5, metavar="N", help="of the cross-validation (default: 5)")
    embed.add_embedding_options(slides)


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


def _slides(options: argparse.Namespace) -> int:
    """Learn a label of whole slides by attention, cross-validated by patient, for --model."""
    from slidemeter.cli.printing import tell
    from slidemeter.inference.model_folder import require_unused
    from slidemeter.learning.slide_labels import labelled_slides
    from slidemeter.pipeline.tiler import output_names
    from slidemeter.sheets import read_slide_sheet

    embed.require_training("learning from slides")
    require_unused(options.out)
    if options.features.resolve().is_relative_to(options.out.resolve()):
        raise UsageError("--features must lie outside --out, which holds the model alone")
    if options.folds < 2 or options.seed < 0:
        raise UsageError("--folds must be 2 or more, and --seed 0 or more")
    rows = read_slide_sheet(options.sheet)
    labelled = labelled_slides(rows, options.label, options.positive, options.patient)
    labelled.require_enough(options.folds)
    patients, column = len({*labelled.patients}), printable(labelled.patient_column)
    tell(f"The column '{column}' names {patients:,} patients. If it is another, give --patient.")
    if unlabelled := len(rows) - len(labelled.rows):
        tell(f"Slides with no {options.label}, which are left out: {unlabelled:,}.")
    encoder, lines = embed.encoder_of(options), {row.line for row in labelled.rows}
    named = [pair for pair in zip(rows, output_names(rows), strict=True) if pair[0].line in lines]
    made = embed.embedded(options, named, encoder, options.features)

    from slidemeter.training.slides.run import learn_slides

    table, limits = learn_slides(
        labelled.among([row for row, *_ in made]),
        [(file, origin) for _, file, origin in made],
        encoder,
        options.out,
        folds=options.folds,
        seed=options.seed,
        device=options.device,
        left_out=len(rows) - len(made),
    )
    print(f"Cross-validated by patient:\n\n{terminal_table(table)}\n\n{limits}")
    print(printable(f"Model: {options.out}"))
    if failed := len(labelled.rows) - len(made):
        tell(f"Slides that could not be embedded, which are left out: {failed:,}.")
    return 1 if failed else 0
