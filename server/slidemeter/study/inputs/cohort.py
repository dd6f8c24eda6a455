"""A cohort: each case's follow-up, markers and readers' estimates."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress

import numpy as np

from slidemeter.errors import InputError, UsageError
from slidemeter.sheets import is_missing
from slidemeter.study.inputs.codes import ANY
from slidemeter.study.inputs.results import MatchedResults, Results
from slidemeter.study.inputs.table import StudyTable, factorize, label_key
from slidemeter.study.values import Flags, Floats, Indices, listed, row_means
from slidemeter.tables import printable
from slidemeter_client.slide_sheets import SLIDE_HEADINGS, cell_of_case

_EVENT_WORDS = {
    **dict.fromkeys(("1", "yes", "true", "dead", "died"), 1),
    **dict.fromkeys(("0", "no", "false", "alive", "censored"), 0),
}
MOST_LEVELS = 10
REGION_MEAN = "mean of regions"


@dataclass(frozen=True)
class Cohort:
    """The follow-up, markers and estimates of `cases`, as `read_cohort` gives them.

    `time` and `event` are for survival curves, and end at the horizon. `outcome` is for ROC curves:
    1, 0, or NaN where follow-up is missing or too short; `description` names it. `markers` holds
    values by name, and `estimates` ordered levels with each case's index among them. `regions` has
    the values behind the first marker, a row per case. `from_results` names the markers that came
    from the matched `results`. `notes` go into the study's own. `pools` holds several readers'
    readings of one marker or estimate, each as a cohort with a row per reading, whose `case_of`
    numbers the cases. `covariates` are the further terms of Cox's model. `time_name` is the
    column of `time`.
    """

    cases: list[str]
    time: Floats
    event: Flags
    outcome: Floats
    markers: dict[str, Floats]
    description: str = "the event"
    estimates: dict[str, tuple[list[str], Floats]] = field(default_factory=dict)
    regions: Floats | None = None
    results: MatchedResults | None = None
    from_results: Sequence[str] = ()
    notes: Sequence[str] = ()
    pools: Sequence["Cohort"] = ()
    case_of: Indices | None = None
    covariates: dict[str, Floats] = field(default_factory=dict)
    time_name: str = "Time"


def read_cohort(
    table: StudyTable,
    case: str,
    time: str,
    event: str,
    *,
    cause: str | None = None,
    horizon: float | None = None,
    markers: Sequence[str] = (),
    estimates: Sequence[str] = (),
    categories: Sequence[str] | Mapping[str, Sequence[str]] = (),
    regions: Sequence[str] = (),
    results: Results | None = None,
    pools: Mapping[str, Sequence[str]] | None = None,
    covariates: Sequence[str] = (),
) -> Cohort:
    """Take outcomes from a `table` with a row per case, in the columns `case`, `time` and `event`.

    `event` may be `COL=VALUE[,VALUE]`, where other values than 1 and 0 or their words are used.
    `cause` is `COL=VALUE[,VALUE]`: deaths of other causes are censored, and count as no event. Only
    events up to the `horizon` count. `markers` are columns, or scores of the `results`, and the
    mean of the columns `regions` is one more. `estimates` are columns of readers' categories, which
    `categories` puts in order if they are words, for all or by column. `pools` names groups of
    columns, each with one reader's marker or estimate. `covariates` hold numbers or words.
    """
    table = _with_a_row_per_case(table, case) if results else table
    cases, times = _cases(table, case), table.numbers(time)
    died, notes = _events(table, event)
    if (times < 0).any():
        raise table.error(
            int(np.argmax(times < 0)),
            f"{time} is negative; if it is a code, declare it with --missing",
        )
    table.measurements([time], ANY)
    is_event, of_cause = _of_cause(table, cause, died) if cause else (died == 1, [])
    is_known = np.isfinite(times + died)
    gaps = {"Left out for a missing time or event": ~is_known}
    times, description = np.where(is_known, times, np.nan), cause or event
    if horizon is not None:
        if not 0 < horizon < math.inf:
            raise UsageError(f"--horizon must be a positive number, in the unit of {time}")
        is_lost = (times < horizon) & (died == 0)
        gaps["Follow-up ends before the horizon, so only in the survival figures"] = is_lost
        is_event, is_known = is_event & (times <= horizon), is_known & ~is_lost
        times, description = np.minimum(times, horizon), f"{description} by {time} {horizon:g}"
    from_results = [name for name in markers if results and not table.has(name)]
    matched = results.matched(cases, from_results) if results else None
    if matched and not from_results:
        raise UsageError("no --marker comes from --results: each is a column of the table")
    values = {
        name: matched.values(name) if matched and name in from_results else table.scores([name])[0]
        for name in markers
    }
    by_region = None
    if regions:
        by_region = table.scores(regions).T
        by_region = np.take_along_axis(by_region, np.isnan(by_region).argsort(1, kind="stable"), 1)
        values = {REGION_MEAN: row_means(by_region), **values}
    elif matched and markers[0] in from_results:
        by_region = matched.region_values(markers[0])
    if not (values or estimates or pools):
        raise UsageError("give a --marker, --regions, an --estimate or a --pool")
    orders = categories if isinstance(categories, Mapping) else dict.fromkeys(estimates, categories)
    read = time, event_column(event), *estimates, *regions, *covariates
    read += *({*markers} - {*from_results}), *(c for each in (pools or {}).values() for c in each)
    notes += of_cause + table.missing_notes(list(dict.fromkeys(read)))
    for kind, rows in gaps.items():
        if rows.any():
            notes.append(f"{kind}: {listed([cases[row] for row in np.flatnonzero(rows)])}.")
    cohort = Cohort(
        cases=cases,
        time=times,
        event=is_event,
        outcome=np.where(is_known, is_event, np.nan),
        markers=values,
        description=description,
        estimates={name: _levels(table, [name], orders.get(name, ())) for name in estimates},
        regions=by_region if by_region is not None and by_region.shape[1] > 1 else None,
        results=matched,
        from_results=from_results,
        notes=notes + (matched.notes if matched else []),
        covariates={term: x for name in covariates for term, x in _terms(table, name).items()},
        time_name=printable(time),
    )
    pooled = [_pooled(cohort, table, *each, orders) for each in (pools or {}).items()]
    return replace(cohort, pools=pooled)


def _pooled(
    cohort: Cohort,
    table: StudyTable,
    name: str,
    columns: Sequence[str],
    orders: Mapping[str, Sequence[str]],
) -> Cohort:
    """A row for each reader's reading of each case. They are estimates if each column is one."""
    are_estimates = [column in cohort.estimates for column in columns]
    if len({*columns}) < max(len(columns), 2):
        raise UsageError(f"--pool {name} needs two or more columns, each once")
    if len({(column in cohort.estimates, *orders.get(column, ())) for column in columns}) > 1:
        raise UsageError(f"--pool {name} mixes columns of different categories, or with numbers")
    rows = np.tile(np.arange(len(cohort.cases)), len(columns))
    order = orders.get(columns[0], ())
    return Cohort(
        cases=[cohort.cases[row] for row in rows],
        time=cohort.time[rows],
        event=cohort.event[rows],
        outcome=cohort.outcome[rows],
        markers={} if all(are_estimates) else {name: table.scores(columns).ravel()},
        estimates={name: _levels(table, columns, order)} if all(are_estimates) else {},
        case_of=rows,
        covariates={term: values[rows] for term, values in cohort.covariates.items()},
    )


def _terms(table: StudyTable, column: str) -> dict[str, Floats]:
    """A covariate's numbers, or a term for each of its words against the commonest."""
    cells = table.without_missing(column)
    is_known = np.array([cell.casefold() == "none" or not is_missing(cell) for cell in cells])
    present = list(compress(cells, is_known))
    if 2 * sum(bool(re.match(r"[-+.,<>]?\d", cell)) for cell in present) >= len(present):
        return {column: table.measurements([column], ANY)[0]}
    names, level_of = factorize(present)
    if not 2 <= len(names) <= MOST_LEVELS:
        raise UsageError(
            f"a --covariate of words has 2 to {MOST_LEVELS}; {column} has {len(names)}"
        )
    levels = np.full(len(cells), np.nan)
    levels[is_known], base = level_of, int(np.bincount(level_of).argmax())
    return {
        f"{column}: {name} against {names[base]}": np.where(is_known, levels == index, np.nan)
        for index, name in enumerate(names)
        if index != base
    }


def _with_a_row_per_case(table: StudyTable, case: str) -> StudyTable:
    """A sheet of slides has a row for each crop of a case. Any other table stays as it is."""
    slide = next(filter(table.has, SLIDE_HEADINGS), None)
    columns = case, slide, "assay" if table.has("assay") else None
    named = [*zip(*(table.cells(each) for each in columns if each), strict=True)]
    if not slide or len({*named}) < len(named):
        return table
    rows = defaultdict(list)
    for index, row in zip(factorize(table.labels(case))[1].tolist(), table.sheet.rows, strict=True):
        rows[index].append(row)
    merged, column = [], table.sheet.find(case) or 0
    for (line, first), *others in rows.values():
        cells = list(map(cell_of_case, zip(first, *(cells for _, cells in others), strict=True)))
        cells[column] = first[column]
        merged.append((line, cells))
    return replace(table, sheet=replace(table.sheet, rows=merged))


def _cases(table: StudyTable, column: str) -> list[str]:
    names, case_of = factorize(table.labels(column))
    first_rows: dict[int, int] = {}
    for row, case in enumerate(case_of.tolist()):
        if (first := first_rows.setdefault(case, row)) != row:
            raise table.error(row, f"{names[case]} is doubled: it is on line {table.lines[first]}")
    return [names[case] for case in case_of]


def event_column(event: str) -> str:
    return event.partition("=")[0].strip()


def _events(table: StudyTable, event: str) -> tuple[Floats, list[str]]:
    """1 for an event, 0 for none and NaN where it is missing, with a note of the other values."""
    column, wanted = event_column(event), event.partition("=")[2]
    if not wanted:
        try:
            return table.words(column, _EVENT_WORDS), []
        except InputError as error:
            raise InputError(
                f"{error}; name the event's value, as --event {column}=VALUE"
            ) from error
    cells, keys = table.without_missing(column), {*map(_cause_key, wanted.split(","))}
    if absent := sorted(keys - {*map(_cause_key, cells)}):
        raise InputError(f"{table.path}: no row has {column}={absent[0]}")
    others = Counter(
        cell for cell in cells if _cause_key(cell) not in keys and not is_missing(cell)
    )
    died = [1 if _cause_key(cell) in keys else 0 if cell in others else np.nan for cell in cells]
    if all(re.fullmatch(r"-?\d+([.,]0*)?", cell) or is_missing(cell) for cell in cells):
        table.measurements([column], ANY)  # a code for a missing status is not censoring
    named = listed([f"{count} '{name}'" for name, count in sorted(others.items())], 20)
    return np.array(died, float), [printable(f"Censored, by {column}: {named}.")] if others else []


def _of_cause(table: StudyTable, cause: str, died: Floats) -> tuple[Flags, list[str]]:
    """The deaths of that cause, and a note of the other causes, where a misspelt one shows."""
    column, _, wanted = map(str.strip, cause.partition("="))
    cells = table.without_missing(column)
    if not wanted:
        causes = listed(sorted({cell for cell in cells if not is_missing(cell)}), 12)
        raise UsageError(f"say which cause counts, as --cause {column}=VALUE; it has {causes}")
    keys, held = {*map(_cause_key, wanted.split(","))}, [*map(_cause_key, cells)]
    if absent := sorted(keys - {*held}):
        raise InputError(f"{table.path}: no row has {column}={absent[0]}")
    counts = np.array([key in keys for key in held])
    for row, cell in enumerate(cells):
        if died[row] == 1 and is_missing(cell):
            raise table.error(row, f"the case died, and {column} is missing; write 'unknown'")
        if died[row] == 0 and counts[row]:
            raise table.error(row, f"{column} is '{cell}', but the case had no event")
    others = Counter(cells[row] for row in np.flatnonzero(~counts & (died == 1)))
    named = listed([f"{count} '{name}'" for name, count in sorted(others.items())], 20)
    return counts & (died == 1), [f"Censored as other causes: {named}."] if others else []


def _cause_key(cause: str) -> str:
    """A cause as it is compared. Spacing and a full stop change nothing, but -1 is not 1."""
    key = re.sub(r"^(-?\d+)[.,]0+$", r"\1", label_key(cause))
    return re.sub(r"[\s_]|(?<=[^\W\d])-(?=[^\W\d])|\.$", "", key)


def _levels(
    table: StudyTable, columns: Sequence[str], categories: Sequence[str]
) -> tuple[list[str], Floats]:
    try:
        values = table.scores(columns, categories).ravel()
    except InputError as error:
        hint = (
            ""
            if categories or "--missing" in str(error)
            else "; for words, give their order with --categories"
        )
        raise InputError(f"{error}{hint}") from error
    levels = np.unique(values[np.isfinite(values)])
    if len(levels) > MOST_LEVELS:
        raise UsageError(f"{columns[0]} has {len(levels)} values; give it as a --marker")
    if categories and len(levels):  # a category that nobody used is still a step
        levels = np.arange(levels[0], levels[-1] + 1)
    names = [categories[int(level)] if categories else f"{level:g}" for level in levels]
    return names, np.where(np.isnan(values), np.nan, np.searchsorted(levels, values))
