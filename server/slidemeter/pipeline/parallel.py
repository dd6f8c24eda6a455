"""Work on a pool of threads, with a bounded queue."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Executor, Future
from typing import TypeVar

Item = TypeVar("Item")
Answer = TypeVar("Answer")


def in_order(
    pool: Executor, work: Callable[[Item], Answer], items: Iterable[Item], ahead: int
) -> Generator[Answer, None, None]:
    """Like `map`, with at most `ahead` items begun and not yet taken. Closing it stops the rest."""
    begun: deque[Future[Answer]] = deque()
    try:
        for item in items:
            begun.append(pool.submit(work, item))
            if len(begun) >= ahead:
                yield begun.popleft().result()
        while begun:
            yield begun.popleft().result()
    finally:
        for future in begun:
            future.cancel()
