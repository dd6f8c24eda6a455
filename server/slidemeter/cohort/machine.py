"""One machine's share of a batch: warm models, and no work that is already done."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from itertools import groupby
from typing import Self

from slidemeter.cohort.batch import BatchItem, ItemOutcome, Outcomes, Score, attempt
from slidemeter.cohort.receipts import Receipts
from slidemeter.cohort.recipe import choices_of, recipe_of
from slidemeter.errors import InputError
from slidemeter.pipeline.parallel import in_order
from slidemeter.pipeline.scorer import Scorer
from slidemeter.pipeline.settings import Settings
from slidemeter.results.publishing import OutputFolder
from slidemeter.slides.opening import sniff
from slidemeter.slides.vips import VipsImage

# A field has too few tiles to keep the threads busy, so several are scored at once.
FIELD_PX = 16_000_000
MOST_FIELDS_AT_ONCE = 4


class Machine:
    """Scores a batch's inputs here. `watched` wraps the scorer, to follow its progress."""

    def __init__(self, settings: Settings, force: bool, watched: Callable[[Scorer], Score]) -> None:
        self.recipe = recipe_of(settings)
        self._scorer = Scorer(settings)
        self._watched, self.gpu_declined = watched, self._scorer.gpu_declined
        facts = self._scorer.runner_facts()
        self.has_gpu = facts["kernels"] != "cpu"
        self.arithmetic = f"{facts['precision']} on {facts['device']}"
        # A file that changed while it was loaded may not be the one that was hashed.
        self._is_steady = recipe_of(settings) == self.recipe
        self._force = force

    def run(self, items: Sequence[BatchItem]) -> Outcomes:
        at_once = min(self._scorer.settings.thread_count, MOST_FIELDS_AT_ONCE, len(items))
        for are_fields, group in groupby(items, _is_field):
            if are_fields and at_once > 1:
                with ThreadPoolExecutor(at_once, "slidemeter-field") as pool:
                    yield from in_order(pool, self.outcome, group, 2 * at_once)
            else:
                yield from map(self.outcome, group)

    def outcome(self, item: BatchItem, elsewhere: OutputFolder | None = None) -> ItemOutcome:
        """Score an input, unless its result is up to date. A new one goes `elsewhere`, if given."""
        scorer, receipts = self._prepared(item)
        if receipts and not self._force and (kept := receipts.earlier(item, scorer.runner_facts())):
            return ItemOutcome(item, kept, is_reused=True)
        outcome = attempt(self._watched(scorer), replace(item, out=elsewhere or item.out))
        if receipts and outcome.result:
            receipts.write(outcome.result)
        return outcome

    def _prepared(self, item: BatchItem) -> tuple[Scorer, Receipts | None]:
        """An item's scorer, and the receipts that it would get by itself with the same options."""
        shared = self._scorer.settings
        if not item.changes:
            return self._scorer, Receipts(shared, self.recipe) if self._is_steady else None
        settings = item.settings_from(shared)
        own = choices_of(settings)
        scorer = self._scorer.with_settings(settings)
        is_steady = (
            self._is_steady
            and choices_of(settings) == own
            and choices_of(shared).items() <= self.recipe.items()
        )
        return scorer, Receipts(settings, self.recipe | own) if is_steady else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self._scorer.__exit__(*failure)


def _is_field(item: BatchItem) -> bool:
    """Whether it is one small image. The ending counts, as one may stand for a larger slide."""
    path = item.paths[0]
    with suppress(InputError, OSError):
        is_alone = path.suffix.lower() in (".png", ".jpg", ".jpeg", ".tif", ".tiff")
        if is_alone and (format := sniff(path)) in ("PNG", "JPEG", "TIFF"):
            header = VipsImage(path, str(format))
            return header.width * header.height <= FIELD_PX
    return False
