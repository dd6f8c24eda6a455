"""A batch on a Ray cluster. Workers score, and only this process publishes.

So a node that was given up for lost cannot overwrite a result, and no lock has to hold between
machines.
"""

import logging
import shutil
import time
import uuid
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from importlib import import_module
from itertools import chain, islice
from pathlib import Path
from typing import Any

from slidemeter.cohort.batch import BatchItem, ItemOutcome, Outcomes, Run
from slidemeter.cohort.placement import Share, shares
from slidemeter.cohort.ray_library import load_ray, reaching
from slidemeter.cohort.recipe import recipe_of
from slidemeter.cohort.worker import (
    Answer,
    Brief,
    Stamp,
    UnsharedInputError,
    Worker,
    portable,
    portable_item,
    stamp_of,
)
from slidemeter.errors import DeviceError, InputError, RunnerError, SlidemeterError, UsageError
from slidemeter.files import staging_in
from slidemeter.inference.devices.choice import needs_gpu
from slidemeter.pipeline.settings import MOST_DEFAULT_THREADS, Settings
from slidemeter.results.publishing import publish
from slidemeter.results.result import load_result
from slidemeter_client.addresses import Address

TRIES = 3
# A worker that finishes no tile for so long is hung. A cluster with no node is awaited as long.
STALL_S = 600.0
_POLL_S = 1.0
_TELL_WAITING_S = 20.0
# A node that sees none of so many inputs shares no storage.
_MOST_UNSHARED = 20


@contextmanager
def joined(
    head: Address,
    settings: Settings,
    out: Path,
    force: bool,
    tell: Callable[[str], None],
) -> Iterator[Run]:
    """`tell` is told of lost workers, and of nodes that are left out."""
    ray, recipe = load_ray(), recipe_of(settings)
    with reaching(head):
        if not import_module("ray._private.services").find_node_ids():
            raise UsageError(
                f"--cluster runs on a node; start one here: slidemeter node --join {head} --cpus 0"
            )
        ray.init(str(head), logging_level=logging.ERROR, log_to_driver=False)
    try:
        has_gpus = any(shares(node["Resources"], True, None) for node in _alive(ray).values())
        if settings.device == "cuda" and not has_gpus:
            raise DeviceError(f"--device cuda: no node of the cluster at {head} offers a GPU")

        def spread(items: Sequence[BatchItem], on_gpus: bool) -> Outcomes:
            """A CPU's int8 and a GPU's scores differ a little, so a batch keeps to one of them."""
            sent = portable(settings if on_gpus else replace(settings, device="cpu"))
            with staging_in(out) as staging:
                brief = Brief(sent, recipe, force, staging.folder.absolute(), STALL_S, on_gpus)
                yield from _Dispatcher(ray, settings, brief, tell, items).outcomes()

        def run(items: Sequence[BatchItem]) -> Outcomes:
            for item in items:  # so that their faults are not blamed on a node
                (own := item.settings_from(settings)).check_inputs(len(item.paths), item.case)
                own.load_regions()
            on_gpus = has_gpus and settings.device != "cpu"
            outcomes = spread(items, on_gpus)
            try:
                first = list(islice(outcomes, 1))
            except DeviceError as error:
                if not on_gpus or needs_gpu(settings.device, settings.precision):
                    raise
                tell(f"Scoring on the CPUs, since on its GPUs {error}")
                first, outcomes = [], spread(items, on_gpus=False)
            with closing(outcomes):
                yield from chain(first, outcomes)

        yield run
    finally:
        ray.shutdown()


@dataclass(eq=False)
class _Seat:
    """A worker. With a `call` and no `item`, it is being asked whether it is ready."""

    node: str
    number: int
    actor: Any
    call: Any
    item: BatchItem | None = None
    stamp: Stamp | None = None
    has_answered: bool = False


class _Dispatcher:
    def __init__(
        self,
        ray: Any,
        settings: Settings,
        brief: Brief,
        tell: Callable[[str], None],
        items: Sequence[BatchItem],
    ) -> None:
        self._ray, self._settings, self._brief = ray, settings, brief
        self._tell, self._worker = tell, ray.remote(Worker)
        self._arithmetic: str | None = None
        self._waiting = deque(items)
        self._seats: list[_Seat] = []
        self._addresses: dict[str, str] = {}
        self._left_out: dict[str, SlidemeterError] = {}
        self._losses: Counter[int] = Counter()
        self._false_starts: Counter[str] = Counter()
        # By node: the items whose files it does not see, and whether it has seen any.
        self._unshared: defaultdict[str, set[int]] = defaultdict(set)
        self._sharing: set[str] = set()
        self._polled = time.monotonic()
        self._tell_waiting: float | None = self._polled + _TELL_WAITING_S
        self._unstaffed: float | None = None

    def outcomes(self) -> Outcomes:
        try:
            self._fill_seats()
            while self._waiting or any(seat.item for seat in self._seats):
                if time.monotonic() - self._polled >= _POLL_S:
                    self._fill_seats()
                while self._waiting and self._is_seen_by_none(self._waiting[0]):
                    cause = "no node sees this file; put it on the shared storage"
                    yield ItemOutcome(self._waiting.popleft(), cause=cause)
                for seat in (seat for seat in self._seats if not seat.call):
                    unseen = self._unshared[seat.node]
                    if item := next((t for t in self._waiting if t.index not in unseen), None):
                        self._waiting.remove(item)
                        self._send(seat, item)
                if not (calls := {seat.call: seat for seat in self._seats if seat.call}):
                    time.sleep(_POLL_S)
                    continue
                for call in self._ray.wait([*calls], timeout=_POLL_S)[0]:
                    if outcome := self._collect(calls[call]):
                        yield outcome
        finally:
            self._dismiss(self._seats)

    def _is_seen_by_none(self, item: BatchItem) -> bool:
        nodes = {seat.node for seat in self._seats}
        return bool(nodes) and all(item.index in self._unshared[node] for node in nodes)

    def _fill_seats(self) -> None:
        """Also on nodes that have joined since, and in place of workers that were lost."""
        taken, self._polled = {(seat.node, seat.number) for seat in self._seats}, time.monotonic()
        for node, facts in _alive(self._ray).items():
            self._addresses[node] = facts["NodeManagerAddress"]
            own = shares(facts["Resources"], self._brief.on_gpus, self._settings.threads)
            for number, share in enumerate(own[: len(self._waiting)]):
                if node not in self._left_out and (node, number) not in taken:
                    actor = self._start(node, share)
                    self._seats.append(_Seat(node, number, actor, actor.ready.remote()))
        if self._seats:
            self._unstaffed = None
            if self._tell_waiting and self._polled > self._tell_waiting:
                self._tell("Waiting for a worker: another run may hold the cluster's cores.")
                self._tell_waiting = None
        elif self._left_out and self._sharing <= self._left_out.keys():
            error = next(iter(self._left_out.values()))
            raise type(error)(f"no node of the cluster can score: {error}")
        elif self._unstaffed is None:
            self._unstaffed = self._polled
            self._tell("Waiting for a node to score on.")
        elif self._polled - self._unstaffed > self._brief.stall_s:
            raise RunnerError("the cluster has no node to score on; finished results are kept")

    def _start(self, node: str, share: Share) -> Any:
        strategies = import_module("ray.util.scheduling_strategies")
        placed = self._worker.options(
            num_cpus=share.cores,
            num_gpus=share.gpus,
            scheduling_strategy=strategies.NodeAffinitySchedulingStrategy(node, soft=False),
        )
        threads = self._settings.threads or min(share.cores, MOST_DEFAULT_THREADS)
        return placed.remote(self._brief, threads)

    def _send(self, seat: _Seat, item: BatchItem) -> None:
        seat.item, seat.stamp = item, stamp_of(item)
        sent = portable_item(item, self._settings)
        seat.call = seat.actor.score.remote(sent, seat.stamp, uuid.uuid4().hex)

    def _collect(self, seat: _Seat) -> ItemOutcome | None:
        call, item, seat.call, seat.item = seat.call, seat.item, None, None
        try:
            answer = self._ray.get(call)
        except self._ray.exceptions.RayError as error:
            cause = getattr(error, "cause", None)
            if item and isinstance(cause, UnsharedInputError) and stamp_of(item) != seat.stamp:
                return ItemOutcome(item, cause="the file is changing; score it when it is whole")
            if isinstance(cause, SlidemeterError):
                self._waiting.extendleft([item] if item else [])
                if item and isinstance(cause, UnsharedInputError):
                    (unseen := self._unshared[seat.node]).add(item.index)
                    if seat.node in self._sharing or len(unseen) < _MOST_UNSHARED:
                        return None
                self._leave_out(seat, cause)
                return None
            return self._lose(seat, item, cause or error)
        self._tell_waiting = None
        if item:
            self._sharing.add(seat.node)
            return self._publish(item, answer)
        self._arithmetic = self._arithmetic or answer
        if answer != self._arithmetic:
            cause = f"it would score in {answer}, and the batch began in {self._arithmetic}"
            self._leave_out(seat, DeviceError(cause))
        seat.has_answered = True
        return None

    def _lose(self, seat: _Seat, item: BatchItem | None, error: Exception) -> ItemOutcome | None:
        self._dismiss([seat])
        # Idle workers may be lost too, and must not use up the item's tries.
        for other in self._seats:
            other.call = other.call or other.actor.ready.remote()
        if not item:
            self._false_starts[seat.node] += not seat.has_answered
            if self._false_starts[seat.node] >= TRIES:
                last_line = (str(error).strip().splitlines() or [repr(error)])[-1]
                self._leave_out(seat, RunnerError(f"its workers do not start ({last_line})"))
            return None
        self._losses[item.index] += 1
        if self._losses[item.index] >= TRIES:
            return ItemOutcome(item, cause=f"its worker crashed, hung or was lost {TRIES} times")
        self._tell(f"{item.label}: the worker at {self._addresses[seat.node]} is lost; retrying")
        self._waiting.appendleft(item)
        return None

    def _leave_out(self, seat: _Seat, error: SlidemeterError) -> None:
        """The node's other workers stay, unless they fail too."""
        self._dismiss([seat])
        if seat.node not in self._left_out:
            self._left_out[seat.node] = error
            self._tell(f"The node at {self._addresses[seat.node]} is left out: {error}")

    def _dismiss(self, seats: Sequence[_Seat]) -> None:
        for seat in seats:
            self._ray.kill(seat.actor)
        self._seats = [seat for seat in self._seats if seat not in seats]

    def _publish(self, item: BatchItem, answer: Answer) -> ItemOutcome:
        if not answer.folder:
            return ItemOutcome(item, cause=answer.cause)
        try:
            result = load_result(answer.folder)
        except InputError as error:
            return ItemOutcome(item, cause=f"its result did not reach this machine: {error}")
        out = item.out
        assert out
        if answer.is_reused:
            result.folder = out.parent / answer.folder.name
            return ItemOutcome(item, result, is_reused=True)
        with staging_in(out.parent) as staging:
            answer.folder.replace(staging.folder)
            shutil.rmtree(answer.folder.parent, ignore_errors=True)
            publish(
                result, staging, out, item.paths, item.settings_from(self._settings).given_files
            )
        return ItemOutcome(item, result)


def _alive(ray: Any) -> dict[str, Any]:
    return {node["NodeID"]: node for node in ray.nodes() if node["Alive"]}
