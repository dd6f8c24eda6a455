"""The review page's calls, as a program makes them."""

import http.client
import json
import uuid
from typing import NamedTuple

from support.servers import until


class Answer(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class Api:
    def __init__(self, server, token=None):
        self.server = server
        self.headers = {"Authorization": f"Bearer {token or server.token}"}

    def call(self, method, path, body=None, headers=None):
        connection = http.client.HTTPConnection(self.server.http, timeout=120)
        data = body if isinstance(body, bytes | None) else json.dumps(body)
        connection.request(method, path, data, self.headers if headers is None else headers)
        with connection.getresponse() as answer:
            return Answer(answer.status, answer.headers, answer.read())

    def must(self, method, path, body=None):
        answer = self.call(method, f"/api/{path}", body)
        assert answer.status == 200, answer.body
        return answer.json

    def get(self, path):
        return self.must("GET", path)

    def upload(self, files, **submitted):
        """`files` has paths on disk by their paths in the upload."""
        key = uuid.uuid4().hex
        declared = [{"path": p, "size_bytes": file.stat().st_size} for p, file in files.items()]
        self.must("POST", "uploads", {"idempotency_key": key, "files": declared})
        for place, file in enumerate(files.values()):
            data = file.read_bytes()
            for offset in range(0, len(data), 2**23):
                chunk = data[offset : offset + 2**23]
                self.must("PUT", f"uploads/{key}/{place}?offset={offset}", chunk)
        return self.call("POST", "/api/jobs", {"idempotency_key": key, **submitted})

    def scored(self, *paths, regions=None, **options):
        files = {f"{place}/{path.name}": path for place, path in enumerate(paths)}
        answer = self.upload(
            files,
            inputs=list(files),
            options=options,
            regions_geojson=regions.read_text() if regions else "",
        )
        assert answer.status == 200, answer.body
        job = Reviewed(self, answer.json["id"])
        until(lambda: job.get("")["state"] in ("done", "failed"))
        return job


class Reviewed:
    def __init__(self, api, job_id):
        self.api, self.id = api, job_id

    def get(self, path):
        return self.api.get(f"jobs/{self.id}{path}")

    def attempt(self, action, **change):
        change = {"action": action, "base": self.get("")["revision"]} | change
        return self.api.call("POST", f"/api/jobs/{self.id}/revisions", change)

    def change(self, action, **change):
        """Returns the result as it then is."""
        answer = self.attempt(action, **change)
        assert answer.status == 200, answer.body
        return self.result

    @property
    def result(self):
        return self.get("/result")

    @property
    def folder(self):
        (folder,) = (self.api.server.data / "jobs" / self.id).glob("try-*/result")
        return folder


def corners(left, top, right, bottom):
    return [[left, top], [right, top], [right, bottom], [left, bottom]]
