"""What an assay declares. The pipeline, the exports, review and the LIS go by nothing else."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from numpy.typing import NDArray

from slidemeter.assays.findings import Finding, Quantity
from slidemeter.assays.options import Option
from slidemeter.assays.registry import options_of
from slidemeter.assays.subject import Assessment, Details, Subject
from slidemeter.drawing.views import ColouredMap, View
from slidemeter.preparation.coarse_map import ClassMap
from slidemeter.results.objects import NO_OBJECTS, Objects, StoredObjects
from slidemeter.results.record import Record, Score

MAIN_QUANTITIES = 3
# Besides an assay's own styles: an object that is shown but does not count, and one not shown.
UNCOUNTED = -1
HIDDEN = -2


class Style(NamedTuple):
    """How a kind of object is drawn, and named in the legend. `mark` is written beside it."""

    key: str
    label: str
    colour: str
    mark: str = ""


class Gallery(NamedTuple):
    """A list of objects for a reviewer: those of some styles, in the order of one `column`.

    `caption` is formatted with that column's value.
    """

    key: str
    title: str
    style: str
    column: str
    caption: str
    highest_first: bool = True
    further_styles: tuple[str, ...] = ()

    @property
    def styles(self) -> tuple[str, ...]:
        return (self.style, *self.further_styles)


@dataclass(frozen=True, kw_only=True)
class ObjectKind:
    """The objects that an assay counts: how they are stored, drawn, corrected and exported."""

    # From `point_schema` or `outline_schema`.
    schema: Any
    # Outlined objects outside this range are dropped, and larger ones counted as oversized.
    size_range_um2: tuple[float, float] = (0.0, float("inf"))

    # The styles of objects that count. `style_of` gives each object's place among them, or
    # `UNCOUNTED` or `HIDDEN`.
    styles: tuple[Style, ...]
    style_of: Callable[[Objects, Subject], NDArray[Any]]
    uncounted_label: str = "not counted"
    # The radius of the ring around a point, and the side of one object's picture.
    ring_um: float = 4.0
    picture_um: float = 32.0
    # Further out than this, in µm per screen pixel, the page shows the heat map instead.
    shown_up_to_mpp: float = 1.0
    galleries: tuple[Gallery, ...] = ()

    # What the page calls one. Only a cell can be added by a reviewer, or exported as a label.
    noun: str = "cell"
    # The values that a reviewer may put in the column `grade`.
    grades: Sequence[int] = ()
    # Those that they may put in the column `class`. An added object has the first by default.
    classes: tuple[str, ...] = ()

    # In GeoJSON, the class is `class_name` formatted with the object's `class_column`.
    class_name: str = "{}"
    class_column: str | None = None
    # The class there of objects that lack the column.
    unclassed_name: str = "Object"
    measurements: tuple[str, ...] = ()

    @property
    def is_outlined(self) -> bool:
        return "shape" in self.schema.names

    @property
    def legend(self) -> tuple[Style, ...]:
        """The assay's styles, and then the one that `UNCOUNTED` indexes."""
        return (*self.styles, Style("uncounted", self.uncounted_label, "#ffb000"))


class HeatMap(NamedTuple):
    """The score `key` of each of a record's `fields`, which are `size_um` wide and high.

    `field_caption` is formatted with a field. Without `span`, the values set the colour scale.
    """

    key: str
    size_um: tuple[float, float]
    caption: str
    field_caption: str
    span: tuple[float, float] | None = None


class CutoffRules(NamedTuple):
    """The scores that a cut-off file may be for, and the fewest objects for a call."""

    scores: tuple[str, ...]
    least_count: int
    # Those on which a study may derive them.
    scopes: tuple[str, ...] = ("regions", "case", "outlines")


class Enterable(NamedTuple):
    """A quantity for which a pathologist may give their own value, from 0 to `highest`.

    `follows` gives the other scores that hang on that value, such as its band or its interval.
    `outdates` has the codes of the notes that hold only for the model's value.
    """

    key: str
    highest: float
    follows: Callable[[float], Mapping[str, Score]] = lambda value: {}
    outdates: tuple[str, ...] = ()


class ReportPart(NamedTuple):
    """What an assay's template shows. Each of `views` gets the slide's pixels."""

    values: Mapping[str, object]
    views: Sequence[View] = ()


@dataclass(frozen=True, kw_only=True)
class Assay:
    """An assay's declaration. docs/assays.md explains it with an example."""

    name: str
    title: str
    # Where its `report.html` and `cutoffs/*.toml` lie, if it has any.
    folder: Path
    # The published method, for the report.
    method: str

    # The stain that it needs. With None, any model of the same task serves, in that one's stain.
    stain: str | None
    # Shipped models by name, or folders, in the order in which they run.
    models: tuple[str | Path, ...]
    # For an assay with no model of its own, the task of the one that a user must give.
    users_task: str | None = None
    # Constants of its own models that a user's model may lack. They were measured for those very
    # weights, so `slidemeter train` does not pass them on.
    optional_constants: tuple[str, ...] = ()
    objects: ObjectKind | None = None
    # How far around marked regions the class map is made.
    reach_um: float = 0.0
    # Whether the class map keeps each tile's probabilities.
    keeps_probabilities: bool = False
    # Whether the limit on artefacts holds for each marked region, and not only for them all.
    judges_each_region: bool = False
    # Why `--colour` must not be used, if it must not.
    refuses_colour: str | None = None

    # The scores, as a pure function of the stored objects and the subject.
    assess: Callable[[Objects, Subject], Assessment]
    # What the score `count` counts, and the other scores. The first three are the main ones.
    count_label: str
    quantities: tuple[Quantity, ...]
    # By key, the labels that say better what the scores of one record are.
    own_labels: Callable[[Record], Mapping[str, str]] = lambda record: {}
    # What the scores mean, for each scope.
    headings: Mapping[str, str]
    # The keys that it adds to `result.json`. Their defaults are those of a result with no score.
    details: type[Details] = Details
    # What a scored record says besides its quantities and cut-offs.
    further_findings: Callable[[Record], Iterable[Finding]] = lambda record: ()
    cutoff_rules: CutoffRules | None = None
    # Whether nothing of a result, not even a failure, goes to any LIS before a sign-off.
    signed_only: bool = False

    # The classes that a reviewer may paint on the class map, and the scores that they may replace.
    paints: tuple[str, ...] = ()
    own_values: tuple[Enterable, ...] = ()

    heat_map: HeatMap | None = None
    # How an image's class map is shown. It is given the image's index too.
    colour_classes: Callable[[Subject, int, ClassMap], ColouredMap] | None = None
    report: Callable[[Record, StoredObjects, Subject], ReportPart] | None = None
    # Writes the files that each of its result folders has.
    write_files: Callable[[Subject, Path], None] | None = None
    # By file name, further tables beside `summary.csv`. Each gives a record's rows.
    tables: Mapping[str, Callable[[Record], Iterable[dict[str, Any]]]] = field(default_factory=dict)

    @property
    def options(self) -> tuple[Option, ...]:
        return options_of(self.name)

    @property
    def schema(self) -> Any:
        return self.objects.schema if self.objects else NO_OBJECTS

    @property
    def count(self) -> Quantity:
        return Quantity("count", self.count_label, 0)

    @property
    def main_quantities(self) -> tuple[Quantity, ...]:
        """Those that a headline or a table's row has. The count is the last."""
        return (*self.quantities[:MAIN_QUANTITIES], self.count)

    @property
    def cutoff_files(self) -> dict[str, Path]:
        return {path.stem: path for path in sorted(self.folder.glob("cutoffs/*.toml"))}

    def quantity(self, key: str) -> Quantity:
        return next(each for each in (*self.quantities, self.count) if each.key == key)

    def class_overlay(self, subject: Subject, crop: int) -> ColouredMap | None:
        classes = subject.class_maps[crop]
        if not (classes and self.colour_classes):
            return None
        return self.colour_classes(subject, crop, classes)
