"""The review page's calls, on a slide of over a million nuclei."""

import http.client
import json
import random
from statistics import median

import numpy as np

from harness import report, timed

VIEW_PX = (1500, 900)
VIEWS = 30
AREAS = 100


class Page:
    def __init__(self, address, token, job):
        self._connection, self._job = http.client.HTTPConnection(address), job
        self._headers = {"Authorization": f"Bearer {token}"}

    def call(self, path, body=None):
        request = "POST" if body else "GET", f"/api/jobs/{self._job}/{path}"
        self._connection.request(*request, body and json.dumps(body), self._headers)
        with self._connection.getresponse() as answer:
            data = answer.read()
        assert answer.status == 200, data
        return data

    def seconds(self, path, body=None):
        return timed(lambda: self.call(path, body)).wall_s


def review(address, token, job):
    """`job` is done, and has no revision."""
    page, chance = Page(address, token, job), random.Random(0)
    opening_s = page.seconds("review")
    result = json.loads(page.call("result"))
    width, height, mpp = (result["slide"][key] for key in ("width_px", "height_px", "mpp"))
    report(f"Opening {result['scores']['count']:,} objects for review", f"{opening_s:.2f} s")

    def view(um_per_screen_px):
        across, down = (side * um_per_screen_px / mpp for side in VIEW_PX)
        left, top = chance.uniform(0, width - across), chance.uniform(0, height - down)
        return f"overlay?left={left}&top={top}&right={left + across}&bottom={top + down}"

    def tile():
        halvings = chance.randrange(5)
        column, row = (chance.randrange(side // (512 << halvings) or 1) for side in (width, height))
        return f"tiles/0/{halvings}/{column}/{row}.jpg"

    page.call(view(0.2))
    for what, path, target in (
        ("A view's overlay, at 40x", lambda: view(0.25), "< 200 ms"),
        ("The widest view with outlines", lambda: view(1), "< 200 ms"),
        ("A tile of 512 px", tile, ""),
    ):
        times = [1000 * page.seconds(path()) for _ in range(VIEWS)]
        report(what, f"{median(times):.0f} ms; at most {max(times):.0f}", target)

    turns = np.linspace(0, 2 * np.pi, 300, endpoint=False)
    ring = np.column_stack([np.cos(turns), np.sin(turns)]) * (1 + 0.1 * np.sin(9 * turns))[:, None]
    small = ((0.4 + 0.1 * ring) * (width, height)).tolist()
    large = ((0.5 + 0.4 * ring) * (width, height)).tolist()
    changes = {
        "rejecting an object": {"action": "reject", "ids": [1]},
        "excluding an area": {"action": "exclude", "points": small},
        "including half the slide": {"action": "include", "points": large},
        "rejecting 5,000 more": {"action": "reject", "ids": list(range(2, 5002))},
        "classing 50": {"action": "reclass", "ids": list(range(6000, 6050)), "class": "other"},
        "a refit to those": {"action": "refit"},
    }
    for base, (what, change) in enumerate(changes.items()):
        seconds = page.seconds("revisions", change | {"base": base})
        target = "< 3 s" if change["action"] == "refit" else "< 1 s"
        report(f"Scores after {what}", f"{seconds:.2f} s", target)

    times = []
    for _ in range(AREAS):
        centre = np.array([chance.uniform(0.2, 0.8), chance.uniform(0.2, 0.8)])
        points = ((centre + 0.005 * ring) * (width, height)).tolist()
        times.append(page.seconds("revisions", {"action": "exclude", "points": points, "base": 0}))
    report(f"Scores after the slowest of {AREAS} more exclusions", f"{max(times):.2f} s", "< 1 s")
