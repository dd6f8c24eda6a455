"""Making a study from a plan."""

import math
import secrets
import time
import uuid
from collections.abc import Iterable, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Annotated

from msgspec import Meta

from slidemeter.errors import UsageError
from slidemeter.jobs.tokens import READER, Tokens
from slidemeter.pipeline.measurer import COARSEST_MPP
from slidemeter.readings.design import ASSISTED, BLIND, MODEL, Case, Image, Part, Round, Study
from slidemeter.readings.regions import Chosen, as_scored, from_files
from slidemeter.readings.sampling import sampled
from slidemeter.readings.sources import Source, told_apart
from slidemeter.readings.store import Studies
from slidemeter.readings.tasks import Task
from slidemeter.results.record import number_in
from slidemeter.slides import Box
from slidemeter.slides.scale import AGREEMENT
from slidemeter.study.inputs.table import name_key
from slidemeter.typed_input import Count, Section, Text

MOST_CASES = 5000
MOST_IN_PANEL = 16
# The black line between a panel's regions, as a share of the widest one's width.
GAP_SHARE = 0.01
Name = Annotated[
    str, Meta(pattern=r"\A\w[\w. -]{0,63}\Z", description="up to 64 letters, digits and '.- '")
]
Rounds = Annotated[
    tuple[Round, ...],
    Meta(min_length=1, max_length=10, description="1 to 10 rounds, each blind or assisted"),
]


class Plan(Section, frozen=True):
    """What an admin chooses, besides the task, the slides and any files of regions.

    `sample` is how many regions to draw, and `per_slide` the most from one slide.
    """

    name: Name
    readers: Annotated[tuple[Text, ...], Meta(min_length=1, description="one or more names")]
    rounds: Rounds = (BLIND,)
    washout_days: Annotated[float, Meta(ge=0, le=3650, description="0 to 3650 days")] = 14
    roi_classes: tuple[Text, ...] = ()
    sample: Count | None = None
    per_slide: Count | None = None
    strata: tuple[float, ...] = ()
    seed: Annotated[int, Meta(ge=0, lt=2**53, description="a whole number from 0 up")] | None = None

    def __post_init__(self) -> None:
        if [*self.strata] != sorted({*filter(math.isfinite, self.strata)}):
            raise ValueError("the `strata` must be rising numbers, such as 10,40")
        if (ASSISTED, BLIND) in pairwise(self.rounds) and self.washout_days < 1:
            raise ValueError("a blind round after an assisted one needs a washout of a day or more")


def create(
    studies: Studies,
    tokens: Tokens,
    plan: Plan,
    task: Task,
    sources: Sequence[Source],
    region_files: Sequence[Path],
) -> Study:
    """Make a study, whole or not at all. Readers can start at once."""
    _check_readers(plan.readers, tokens)
    studies.check_free(plan.name)
    seed = secrets.randbelow(10**9) if plan.seed is None else plan.seed
    chosen = _regions(plan, task, told_apart(sources), region_files, seed)
    used, is_assisted = list(dict.fromkeys(c.source for c in chosen)), ASSISTED in plan.rounds
    if is_assisted and (bare := [each.name for each in used if not each.record]):
        raise UsageError(
            f"an assisted round shows the model's result: give --results for {bare[0]}"
        )
    if task.marks and task.marks.shape == "outline":
        _check_scales(used)
    panels = [[each for each in chosen if each.source is source] for source in used]
    groups = panels if task.panel else [[each] for each in chosen]
    if len(groups) > MOST_CASES:
        raise UsageError(f"that gives {len(groups):,} cases, and a study takes {MOST_CASES:,}")
    _check_distinct(map(_name, groups), "cases")
    is_as_scored = not (region_files or plan.sample or plan.per_slide)

    with studies.staging() as staging:
        images = {s: s.kept_in(staging.folder, str(i), is_assisted) for i, s in enumerate(used)}
        cases = tuple(_case(each, images[each[0].source], task, is_as_scored) for each in groups)
        people = plan.readers, plan.rounds, plan.washout_days
        study = Study(uuid.uuid4().hex, plan.name, time.time(), task, *people, seed, cases)
        studies.add(study, staging)
    return study


def possible_readers(tokens: Tokens) -> list[str]:
    return [token.name for token in tokens.listed() if token.role == READER and not token.revoked]


def _check_readers(readers: Sequence[str], tokens: Tokens) -> None:
    """Any other role could look the scores up."""
    possible = possible_readers(tokens)
    for name in readers:
        if name not in possible:
            remedy = "make one with `slidemeter token add NAME --role reader`"
            raise UsageError(f"no reader's token is named {name!r}; {remedy}")
    _check_distinct([MODEL, *readers], "readers")


def _check_scales(sources: Iterable[Source]) -> None:
    """Outlines are measured as `measure` does, and so within its limit."""
    for source in sources:
        if (mpp := max(image.mpp_x for image in source.images)) > COARSEST_MPP:
            limit = f"outlines of nuclei need {COARSEST_MPP:g} or finer"
            raise UsageError(f"{source.name} has {mpp:.4g} µm/px, and {limit}")


def _check_distinct(names: Iterable[str], kind: str) -> None:
    seen: dict[str, str] = {}
    for name in names:
        if (key := name_key(name)) in seen:
            raise UsageError(f"the {kind} {seen[key]!r} and {name!r} would be taken for one")
        seen[key] = name


def _regions(
    plan: Plan, task: Task, sources: Sequence[Source], files: Sequence[Path], seed: int
) -> list[Chosen]:
    first = task.outcomes[0]
    if not sources:
        raise UsageError("a study needs slides")
    if plan.sample or plan.per_slide:
        if files:
            raise UsageError("regions come either from files or from sampling")
        edges = plan.strata or first.bins
        return sampled(sources, first.key, edges, plan.sample, plan.per_slide, seed)
    if plan.strata:
        raise UsageError("strata are for sampling: say how many regions to draw")
    if not files:
        return [each for source in sources for each in as_scored(source, first.key)]
    if not (chosen := list(from_files(sources, files, plan.roi_classes, first.key))):
        raise UsageError("the table lists no region")
    return chosen


def _name(regions: Sequence[Chosen]) -> str:
    return (len(regions) == 1 and regions[0].name) or regions[0].source.name


def _case(
    regions: Sequence[Chosen], images: Sequence[Image], task: Task, is_as_scored: bool
) -> Case:
    first, source, key = regions[0], regions[0].source, task.outcomes[0].key
    score, stratum = (first.model_score, first.stratum) if len(regions) == 1 else (None, "")
    if len(regions) > 1 and is_as_scored and source.record:
        score = number_in(source.record.scores, key)
    whose = source.name, first.group or source.name, source.job, source.accession
    return Case(_name(regions), *whose, _laid_out(regions, images, task.margin_um), score, stratum)


def _laid_out(
    regions: Sequence[Chosen], images: Sequence[Image], margin_um: float
) -> tuple[Part, ...]:
    """Side by side in rows, at one scale."""
    name, scales = regions[0].source.name, [images[each.crop].mpp_x for each in regions]
    if len(regions) > MOST_IN_PANEL:
        raise UsageError(f"{name} has {len(regions)} regions, and a panel shows {MOST_IN_PANEL}")
    if max(scales) / min(scales) - 1 > AGREEMENT:
        raise UsageError(f"the crops of {name} differ in scale, so one panel would mislead")
    boxes = []
    for each in regions:
        image, (left, top, right, bottom) = images[each.crop], each.area.bounds
        box = Box(math.floor(top), math.floor(left), math.ceil(bottom), math.ceil(right))
        whole = Box(0, 0, image.height_px, image.width_px)
        boxes.append(box.grown(round(margin_um / image.mpp_x)).clipped(whole))
    width, height = max(box.width for box in boxes), max(box.height for box in boxes)
    across, gap = math.ceil(math.sqrt(len(boxes))), math.ceil(GAP_SHARE * width)
    places = [(i % across * (width + gap), i // across * (height + gap)) for i in range(len(boxes))]
    laid = zip(regions, boxes, places, strict=True)
    return tuple(Part(images[each.crop], each.area.wkt, box, at) for each, box, at in laid)
