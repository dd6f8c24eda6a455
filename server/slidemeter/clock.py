"""Where the time goes, for a result's `timing`."""

import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager


class Clock:
    """Seconds by stage. A stage that runs on several threads counts on each."""

    def __init__(self) -> None:
        self._start = time.perf_counter()
        self._seconds: dict[str, float] = defaultdict(float)
        self._lock = threading.Lock()

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        with self._lock:
            self._seconds[f"{name}_s"] += time.perf_counter() - start

    def reading(self) -> dict[str, float]:
        seconds = {"total_s": time.perf_counter() - self._start, **self._seconds}
        return {name: round(value, 4) for name, value in seconds.items()}
