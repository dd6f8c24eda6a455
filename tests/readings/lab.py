"""A server with readers, and the calls of their page as a program makes them."""

import uuid
from contextlib import closing

import numpy as np
import pandas as pd

from slidemeter.jobs.database import Database
from slidemeter.jobs.tokens import Tokens
from support.inputs import run
from support.review_api import Api


class Lab:
    def __init__(self, server):
        self.server, self.admin, self._tokens = server, Api(server), {}

    def token(self, name, role="reader"):
        if name not in self._tokens:
            with closing(Database(self.server.data)) as database:
                self._tokens[name] = Tokens(database).add(name, role)
        return self._tokens[name]

    def command(self, action, *arguments):
        return run("readings", action, *arguments, "--data", self.server.data)

    def attempt(self, task, *arguments, readers=("ann", "bo"), name=None):
        """The exit status of `readings create`."""
        for reader in readers:
            self.token(reader)
        named = "--name", name or uuid.uuid4().hex[:8], "--readers", ",".join(readers)
        return self.command("create", *arguments, "--task", task, *named)

    def create(self, task, *arguments, **options):
        assert self.attempt(task, *arguments, **options) == 0
        return Study(self, self.admin.get("studies")["studies"][0])


class Study:
    def __init__(self, lab, shown):
        self.lab, self.id, self.name, self.count = lab, shown["id"], shown["name"], shown["cases"]

    def reader(self, name):
        return Reader(Api(self.lab.server, self.lab.token(name)), self)

    def export(self, out):
        assert self.lab.command("export", self.name, "--out", out) == 0
        return pd.read_csv(out / "readings.csv")


class Reader:
    def __init__(self, api, study):
        self.api, self.study, self.round = api, study, 1

    def path(self, rest):
        return f"/api/readings/{self.study.id}/rounds/{self.round}/{rest}"

    def get(self, rest):
        return self.api.call("GET", self.path(rest))

    def attempt(self, position, action, **entry):
        return self.api.call("POST", self.path(f"cases/{position}"), {"action": action, **entry})

    def enter(self, position, action, **entry):
        answer = self.attempt(position, action, **entry)
        assert answer.status == 200, answer.body
        return answer.json

    def refusal(self, position, action, **entry):
        answer = self.attempt(position, action, **entry)
        assert answer.status == 400, answer.body
        return answer.json["error"]

    def hand_in(self):
        return self.api.call("POST", self.path("hand-in"))

    def read_all(self, **answer):
        for position in range(self.study.count):
            self.enter(position, "answer", **answer)
        assert self.hand_in().status == 200
        self.round += 1


def ring(x, y, radius, corners=64):
    turns = np.linspace(0, 2 * np.pi, corners, endpoint=False)
    return np.column_stack([x + radius * np.cos(turns), y + radius * np.sin(turns)]).tolist()
