"""What a reader is asked to do. An assay has its tasks in its folder, as `readings/NAME.toml`."""

from typing import Annotated, Literal

from msgspec import Meta

from slidemeter.assays.nuclear_statistics import SHAPE, SIZE
from slidemeter.assays.registry import usable_assays
from slidemeter.errors import UsageError
from slidemeter.sheets import is_missing, key_of
from slidemeter.typed_input import Count, NotNegative, Positive, Section, Text, load_toml

# The export's own columns, before and after those of the task.
LEADING_COLUMNS = ("case", "slide", "reader", "round", "assisted", "evaluable")
TRAILING_COLUMNS = ("count", "comment", "position", "answered", "seconds", "amendments")
Key = Annotated[
    str, Meta(pattern=r"\A[a-z][a-z0-9_]*\Z", description="lower-case letters, digits and _")
]
# Each has a digit key on the page.
Words = Annotated[tuple[Text, ...], Meta(max_length=9, description="a list of up to 9 texts")]


class Outcome(Section, frozen=True):
    """A column of the export. `bins` and `cutoff` are those of its agreement report."""

    key: Key
    label: Text
    bins: tuple[float, ...] = ()
    cutoff: float | None = None
    most: Positive | None = None
    choices: Words = ()


class Question(Outcome, frozen=True):
    """Asks for a number from 0 to `most`, or for one of `choices`, from low to high.

    A choice that is listed in `not_evaluable` says that the region is so.
    """

    required: bool = True
    not_evaluable: Words = ()

    def __post_init__(self) -> None:
        if (self.most is None) == (not self.choices):
            raise ValueError("give either `most` or `choices`")
        if len({*map(key_of, self.choices)}) < len(self.choices):
            raise ValueError("a choice is listed twice")
        if unfit := [each for each in self.choices if "," in each or is_missing(each)]:
            raise ValueError(f"the choice '{unfit[0]}' has a comma, or reads as a missing value")
        if not {*self.not_evaluable} <= {*self.choices}:
            raise ValueError("`not_evaluable` must be among the `choices`")


class Marks(Section, frozen=True):
    """Asks for at least `count` cells, each with one of `labels` if there are any.

    A `stratified` sample has exactly that many, an equal share of each label, all in one region. A
    `grid` of rows and columns is completed field by field. Outlines give the `scores` of nuclei
    that are listed. Points give one: the sum of their grades per 100 cells.
    """

    shape: Literal["point", "outline"]
    noun: Text
    count: Annotated[int, Meta(gt=0, le=2000, description="a whole number from 1 to 2000")]
    scores: tuple[Outcome, ...]
    labels: Words = ()
    stratified: bool = False
    grid: tuple[Count, Count] | None = None

    def __post_init__(self) -> None:
        if self.stratified and (self.grid or not self.labels or self.count % len(self.labels)):
            raise ValueError("`stratified` needs `labels` that divide `count`, and no `grid`")
        if self.grid and max(self.grid) > 20:
            raise ValueError("a `grid` has up to 20 rows and columns")
        if self.shape == "point":
            if len(self.scores) != 1 or not self.labels or not all(map(str.isdecimal, self.labels)):
                raise ValueError("points need one of `scores`, and `labels` that are whole grades")
        elif unknown := {each.key for each in self.scores} - {each.key for each in (*SIZE, *SHAPE)}:
            raise ValueError(f"outlines give no score `{min(unknown)}`")


class Task(Section, frozen=True):
    """`margin_um` of tissue is shown around a region. In a `panel`, a slide's regions are one case.

    Its first outcome is the one by which regions are sampled, and the model is compared.
    """

    title: Text
    instructions: str
    assay: Text | None = None
    margin_um: NotNegative = 0
    panel: bool = False
    questions: tuple[Question, ...] = ()
    marks: Marks | None = None

    def __post_init__(self) -> None:
        keys = [*LEADING_COLUMNS, *(each.key for each in self.outcomes), *TRAILING_COLUMNS]
        if not self.outcomes:
            raise ValueError("give `questions` or `marks`")
        if taken := [key for key in keys if keys.count(key) > 1]:
            raise ValueError(f"the key `{taken[0]}` is taken")
        if self.panel and self.marks and self.marks.grid:
            raise ValueError("a `grid` cannot go with a `panel`")

    @property
    def outcomes(self) -> tuple[Outcome, ...]:
        return (*(self.marks.scores if self.marks else ()), *self.questions)


def offered_tasks() -> dict[str, Task]:
    files = (path for assay in usable_assays() for path in assay.folder.glob("readings/*.toml"))
    return {path.stem: load_toml(path, Task) for path in sorted(files)}


def task_named(name: str) -> Task:
    if name not in (tasks := offered_tasks()):
        raise UsageError(f"there is no task {name!r}: choose from {', '.join(tasks)}")
    return tasks[name]
