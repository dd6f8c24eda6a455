"""Run blinded reader studies on a server's page. The server may be running."""

import argparse
from collections import Counter
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

from slidemeter.cli.study.shared import add_list, numbers
from slidemeter.errors import UsageError
from slidemeter.tables import printable, terminal_table

if TYPE_CHECKING:
    from slidemeter.jobs.database import Database
    from slidemeter.readings.store import Studies


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True)
    create = actions.add_parser("create", help="make a study from slides or a server's jobs")
    listing = actions.add_parser("list", help="show how far each reader has come")
    export = actions.add_parser("export", help="write the answers so far as tables")
    close = actions.add_parser("close", help="take no further answer, for good")
    delete = actions.add_parser("delete", help="remove a closed study, its answers and its slides")
    for action in (create, listing, export, close, delete):
        action.add_argument("--data", type=Path, required=True, metavar="DIR", help="the server's")
    for action in (export, close, delete):
        action.add_argument("name", metavar="NAME", help="the study's")
    export.add_argument("--out", type=Path, required=True, metavar="DIR", help="where to write")

    add = create.add_argument
    add("slides", nargs="*", type=Path, metavar="SLIDE", help="files or folders, which are copied")
    add("--name", required=True, help="the study's, which its readers see")
    add("--task", required=True, metavar="NAME|FILE", help="an assay's task, or your own as TOML")
    add_list(create, "--readers", "NAME,...", "tokens with the role reader")
    add_list(create, "--jobs", "JOB,...", "the server's jobs, by id, accession number or name")
    add("--rounds", type=_rounds, metavar="N|KIND,...", help="each blind or assisted (default: 1)")
    add("--washout-days", type=float, metavar="N", help="between a reader's rounds (default: 14)")
    files: dict[str, Any] = {"type": Path, "action": "extend", "default": []}
    add("--regions", nargs="+", metavar="FILE", help="a table, or annotations", **files)
    add_list(create, "--roi-classes", "A,B", "the classes of those annotations to read")
    add("--sample", type=int, metavar="N", help="draw regions, stratified by the model's score")
    add("--per-slide", type=int, metavar="N", help="draw at most this many from each slide")
    add_list(create, "--strata", "10,40", "the upper edges of the strata", numbers)
    add("--seed", type=int, metavar="N", help="of the sample and the orders (default: a new one)")
    add("--results", nargs=1, metavar="DIR", help="the slides' result folders", **files)
    add("--mpp", type=float, metavar="X", help="the slides' µm per pixel")


def run(options: argparse.Namespace) -> int:
    from slidemeter.jobs.database import existing_database
    from slidemeter.readings.store import Studies

    with (
        closing(existing_database(options.data)) as jobs,
        closing(Studies(options.data)) as studies,
    ):
        if options.action == "create":
            _create(options, jobs, studies)
        elif options.action == "list":
            _list(studies)
        elif options.name not in (names := [study.name for study in studies.listed()]):
            raise UsageError(f"no study is named {options.name!r}; there are: {', '.join(names)}")
        elif options.action == "export":
            _export(studies, options.name, options.out)
        elif options.action == "close":
            studies.end(studies.get(options.name))
        else:
            studies.delete(studies.get(options.name))
    return 0


def _rounds(text: str) -> list[str]:
    return ["blind"] * min(int(text), 100) if text.isdecimal() else text.replace(" ", "").split(",")


def _create(options: argparse.Namespace, jobs: "Database", studies: "Studies") -> None:
    from slidemeter.jobs.store import Store
    from slidemeter.jobs.tokens import Tokens
    from slidemeter.readings import regions, sources
    from slidemeter.readings.creating import Plan, create
    from slidemeter.readings.tasks import Task, task_named
    from slidemeter.slides import find_slides
    from slidemeter.typed_input import convert, load_toml

    given = {key: vars(options)[key] for key in Plan.__struct_fields__}
    plan = convert(
        {key: each for key, each in given.items() if each is not None}, Plan, "the study"
    )
    is_file = options.task.endswith(".toml")
    task = load_toml(Path(options.task), Task) if is_file else task_named(options.task)
    results, rows = (
        sources.results_in(options.results, task.assay),
        regions.read_rows(options.regions),
    )
    slides = sources.from_jobs(Store(jobs, options.data), options.jobs, task.assay)
    for path in find_slides(options.slides):
        scales = {row.mpp for row in rows if row.mpp and row.is_of(path.name, path.stem)}
        if len(scales) > 1:
            raise UsageError(f"the table gives {path.name} several values of mpp")
        slides.append(sources.from_file(path, scales.pop() if scales else options.mpp, results))
    study = create(studies, Tokens(jobs), plan, task, slides, options.regions)

    used = {case.slide for case in study.cases}
    counts = {
        "Cases": study.cases,
        "Slides": used,
        "Readers": study.readers,
        "Rounds": study.rounds,
    }
    cells = study.name, *(f"{len(each):,}" for each in counts.values()), str(study.seed)
    print(terminal_table([("Study", *counts, "Seed"), cells]))
    if strata := Counter(case.stratum for case in study.cases if case.stratum):
        print("Strata:", "; ".join(f"{name}: {count}" for name, count in sorted(strata.items())))
    if len(used) < len(slides):
        print(f"Slides without a region, which are left out: {len(slides) - len(used)}")


def _list(studies: "Studies") -> None:
    rows = [("Study", "Task", "Reader", "Round", "Answered", "State")]
    for study in studies.listed():
        for reader in study.readers:
            turn, state, _, answered = studies.progress(study, reader)
            rounds = f"{turn.round} of {len(study.rounds)}"
            count = f"{len(answered)} of {len(study.cases)}"
            state = "closed" if studies.closed(study) else state
            rows.append((study.name, study.task.title, reader, rounds, count, state))
    print(terminal_table(rows))


def _export(studies: "Studies", name: str, out: Path) -> None:
    from slidemeter.files import replace_file
    from slidemeter.readings.export import READINGS_TABLE, answers_of, exported

    study = studies.get(name)
    if out.exists() and not (out.is_dir() and not any(out.iterdir())):
        raise UsageError(f"{out} is not empty; name a new folder, so that no older file stays")
    answers = answers_of(studies, study)
    for path, text in exported(study, answers).items():
        replace_file(out / path, text.encode())
    due = len(study.cases) * len(study.readers) * len(study.rounds)
    print(printable(f"Readings in {out / READINGS_TABLE}: {len(answers):,} of {due:,}"))
