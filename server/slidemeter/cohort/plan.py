"""From what a user gave to a batch's items and settings. All is checked before any is scored."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from slidemeter.annotations.features import same_image
from slidemeter.assays.options import Option
from slidemeter.assays.registry import DEFAULT_ASSAY, assay_named
from slidemeter.cohort.batch import BatchItem, items_of
from slidemeter.cohort.shield import CrashError, Shield
from slidemeter.errors import SlidemeterError, UsageError
from slidemeter.exports import exports_of
from slidemeter.inference.manifest_file import load_model
from slidemeter.pipeline.scorer import Opener
from slidemeter.pipeline.settings import Settings, assay_of_models, can_serve
from slidemeter.pipeline.tiler import lacks_scale
from slidemeter.sheets import raising
from slidemeter.slides import find_slides
from slidemeter_client.cohorts import Input, gather
from slidemeter_client.errors import GIVE_SCALE
from slidemeter_client.slide_sheets import Faults, first_of

_log = logging.getLogger(__name__)
_opener_of = cache(Opener.of)


class Plan(NamedTuple):
    """`settings` are by assay, and an item's `changes` are to those of its own."""

    items: list[BatchItem]
    settings: dict[str, Settings]


def plan_of(
    choices: Mapping[str, Any],
    paths: Sequence[Path],
    sheet: Path | None,
    out: Path,
    shield: Shield,
    case: str | None = None,
    overrule: bool = False,
) -> Plan:
    """`choices` are the keywords of `Settings`. Raises `UsageError`, with every faulty row."""
    faults, assay = Faults(sheet), choices.get("assay", DEFAULT_ASSAY)
    assay_named(assay)
    inputs = raising(UsageError, gather)(
        paths, sheet, find_slides, faults, assay=assay, case=case, roi=choices.get("roi")
    )
    inputs = [each for each in inputs if _passes(each, faults, assay_named, each.first.assay)]
    classes = choices.get("roi_classes", ())
    # Each item has its own regions. If none has any, `Settings` refuses their classes.
    shared = {"roi": None, "roi_classes": () if any(i.first.roi for i in inputs) else classes}
    assays = list(dict.fromkeys(str(each.first.assay) for each in inputs))
    settings = _by_assay({**choices, **shared}, assays)

    unscaled = [path for each in inputs if each.first.mpp is None for path in each.paths]
    may_be_mixed = choices.get("mpp") and len(unscaled) > 1 and not overrule
    if may_be_mixed and any(_lacks_scale(path, shield) for path in unscaled):
        settings = {name: replace(own, mpp_is_fallback=True) for name, own in settings.items()}

    items = [replace(i, changes=_changes(i.given, classes)) for i in items_of(inputs, out, sheet)]
    for name, own in settings.items():
        options = own.chosen_options
        load = cache(lambda option, options=options: option.load(options[option]))
        for option in options:
            if option.check:
                option.check({each.name: load(each) for each in options})
            if option.on_image and len(items) > 1:
                images = {*option.images(load(option))} - {""}
                items = _with_own_points(items, name, own, option, images, faults)
    if sheet or len(items) > 1:
        _check(items, settings, faults, shield if sheet else None)
    raising(UsageError, faults.check)()
    return Plan(items, settings)


def _changes(given: Input, classes: Sequence[str]) -> dict[str, Any]:
    scale = {} if given.first.mpp is None else {"mpp": given.first.mpp, "mpp_is_fallback": False}
    return scale | ({"roi": given.first.roi, "roi_classes": classes} if given.first.roi else {})


def _by_assay(choices: Mapping[str, Any], names: Sequence[str]) -> dict[str, Settings]:
    """Each assay gets the choices that it has a use for, and refuses those that none has."""
    if len(names) == 1:
        return {names[0]: Settings(**{**choices, "assay": names[0]})}
    assays = {name: assay_named(name) for name in names}

    def takes_model(name: str, folder: Path) -> bool:
        if owner := assay_of_models([folder]):
            return owner == name
        return any(can_serve(load_model(folder), load_model(m), name) for m in assays[name].models)

    def narrowed(name: str) -> dict[str, Any]:
        own: dict[str, Any] = {"assay": name}
        if not assays[name].cutoff_rules and any(each.cutoff_rules for each in assays.values()):
            own["cutoffs"] = None
        uses: dict[str, Callable[[str, Any], bool]] = {
            "options": lambda each, key: any(key == o.name for o in assays[each].options),
            "exports": lambda each, export: export in exports_of(assays[each]),
            "models": takes_model,
        }
        for field, has_use in uses.items():
            given = choices.get(field, ())
            kept = [x for x in given if has_use(name, x) or not any(has_use(n, x) for n in names)]
            own[field] = {key: given[key] for key in kept} if field == "options" else tuple(kept)
        return {**choices, **own}

    return {name: Settings(**narrowed(name)) for name in names}


def _with_own_points(
    items: Sequence[BatchItem],
    assay: str,
    settings: Settings,
    option: Option,
    images: set[str],
    faults: Faults,
) -> list[BatchItem]:
    """A file about single slides goes to those that it names. The others are scored without it."""
    if not images:
        raise UsageError(
            f"{option.flag} belongs to one slide, unless it names each point's image, and "
            f"{len(items)} inputs were given"
        )
    without = {"options": {k: v for k, v in settings.options.items() if k != option.name}}
    users, unnamed, kept = dict[str, BatchItem](), [], []
    for item in items:
        if item.assay == assay:
            named = [image for path in item.paths for image in same_image(images, path.name)]
            for image in named:
                if (user := users.setdefault(image, item)) is not item:
                    cause = f"'{image}' in {option.flag} may also be {user.label}"
                    faults.add(item.given.first, cause)
            if not named:
                unnamed.append(item.label)
                item = replace(item, changes={**item.changes, **without})
        kept.append(item)
    if not users:
        raise UsageError(f"{option.flag} names none of the slides; one of its is '{min(images)}'")
    if unnamed:
        _log.warning("%s does not name these slides: %s", option.flag, first_of(unnamed, ", "))
    if others := sorted(map(repr, images - users.keys())):
        _log.warning("%s names slides that are not given: %s", option.flag, first_of(others, ", "))
    return kept


def _check(
    items: Sequence[BatchItem],
    shared: Mapping[str, Settings],
    faults: Faults,
    shield: Shield | None,
) -> None:
    """Check each item's settings and regions. With a `shield`, open its slides in that too."""

    def check_settings(item: BatchItem) -> None:
        settings = item.settings_from(shared[item.assay])
        settings.check_inputs(len(item.paths), item.case)
        settings.load_regions()

    for settings in shared.values() if len(shared) > 1 else ():  # not only once its turn comes
        settings.load_models()
        settings.load_cutoffs("model")
    for item in items:
        if _passes(item.given, faults, check_settings, item) and shield:
            for row in item.given.rows:
                try:
                    shield.call(_place, shared[item.assay], item, row.slide)
                except (SlidemeterError, CrashError) as error:
                    remedy = " in the column mpp" if str(error).endswith(GIVE_SCALE) else ""
                    in_folder = sum(each.line == row.line for each in item.given.rows) > 1
                    faults.add(row, f"{row.slide.name + ': ' if in_folder else ''}{error}{remedy}")


def _passes(given: Input, faults: Faults, check: Callable[[Any], object], value: Any) -> bool:
    try:
        check(value)
    except UsageError as error:
        faults.add(given.first, error)
        return False
    return True


def _place(shared: Settings, item: BatchItem, path: Path) -> None:
    """Open a slide and put its scale, regions and points on it, as scoring it will."""
    _opener_of(shared).with_settings(item.settings_from(shared)).open(path)


def _lacks_scale(path: Path, shield: Shield) -> bool:
    try:
        return bool(shield.call(lacks_scale, path))
    except (SlidemeterError, CrashError):  # scoring it will name the cause
        return False
