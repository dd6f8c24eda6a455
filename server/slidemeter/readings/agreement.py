"""A closed study's agreement report, as `study agreement` makes it from the export."""

import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from slidemeter.errors import InputError
from slidemeter.readings.design import MODEL, Study
from slidemeter.readings.export import READINGS_TABLE, Row, model_rows, not_skipped, table_text
from slidemeter.readings.tasks import Outcome
from slidemeter.study import assess_agreement, read_readings, read_table
from slidemeter.study.report import write_page


def agreement_page(study: Study, rows: Sequence[Row], outcome: Outcome, number: int) -> bytes:
    """One round, with the model if it scored those cases, and compared with the next if any.

    Raises `InputError` if no case has two readers' scores.
    """
    rows = not_skipped(rows, key := outcome.key)
    scored = [(r["round"], r["reader"], r["case"]) for r in rows if r.get(key) is not None]
    own = {(reader, case) for each, reader, case in scored if each == number}
    counts = Counter(case for _, case in own)
    if not (paired := {case for case, count in counts.items() if count > 1}):
        raise InputError(f"in round {number}, no case has a value for this from two readers")
    rounds = [number]
    if any(each == number + 1 and (reader, case) in own for each, reader, case in scored):
        rounds.append(number + 1)
    model = [row for row in model_rows(study) if key in row]
    has_model = any(row[key] is not None and row["case"] in paired for row in model)
    rows += model if has_model else []

    with tempfile.TemporaryDirectory() as name:
        file = Path(name, READINGS_TABLE)
        file.write_text(table_text(study, rows), "utf-8")
        numbers = {row[key] for row in rows if isinstance(row.get(key), float | int)}
        within = (0, outcome.most) if outcome.most else ()
        table = read_table(file, real=sorted(numbers), range=within)
        conditions = {
            f"round {each}": read_readings(
                table.where(f"round={each}"), "case", ["reader"], key, "slide", outcome.choices
            )
            for each in rounds
        }
        algorithm, cutoff = MODEL if has_model else None, outcome.cutoff
        figures = assess_agreement(
            conditions, algorithm=algorithm, bins=outcome.bins, cutoff=cutoff
        )
        source = f"{study.name}, round {number}"
        return write_page(figures, conditions[f"round {number}"], source, Path(name)).read_bytes()
