"""Reader studies as an admin runs them: making, following, closing and taking them away."""

import asyncio
import io
import logging
import tempfile
import zipfile
from collections import Counter
from functools import lru_cache
from pathlib import Path
from typing import Any

from aiohttp import web

from slidemeter.errors import UsageError
from slidemeter.jobs.refusal import RefusalError
from slidemeter.jobs.tokens import ADMIN
from slidemeter.readings.creating import Plan, create, possible_readers
from slidemeter.readings.design import Study
from slidemeter.readings.export import answers_of, exported
from slidemeter.readings.frames import Frames
from slidemeter.readings.sources import from_jobs, readable_jobs
from slidemeter.readings.store import Studies, Turn
from slidemeter.readings.tasks import offered_tasks, task_named
from slidemeter.service.backend import Backend
from slidemeter.service.web.files import report_response
from slidemeter.service.web.requests import TOKEN, json_of, typed_body, whole_number, with_role
from slidemeter.typed_input import Section, convert
from slidemeter_client.folders import is_plain_name

_log = logging.getLogger("slidemeter")


class _Asked(Section, frozen=True):
    """`regions` has the content of each file, in base64, by its name."""

    plan: dict[str, Any]
    task: str
    jobs: tuple[str, ...]
    regions: dict[str, bytes] = {}  # noqa: RUF012


class StudyAdmin:
    def __init__(self, backend: Backend, studies: Studies, frames: Frames) -> None:
        self._store, self._tokens = backend.store, backend.tokens
        self._studies, self._frames = studies, frames
        self._page = lru_cache(8)(self._agreement_page)
        self._drawing = asyncio.Lock()  # Matplotlib is not for several threads

    def routes(self) -> list[web.RouteDef]:
        study = "/api/studies/{study}"
        return [
            web.get("/api/studies", self._list),
            web.post("/api/studies", self._create),
            web.get("/api/study-choices", self._choices),
            web.get(study, self._show),
            web.delete(study, self._delete),
            web.post(f"{study}/close", self._close),
            web.get(f"{study}/export.zip", self._export),
            web.get(f"{study}/rounds/{{round}}/agreement/{{key}}", self._agreement),
        ]

    def _study(self, request: web.Request) -> Study:
        with_role(request, ADMIN)
        return self._studies.get(request.match_info["study"])

    def _shown(self, study: Study) -> dict[str, object]:
        """How far each reader has come, and nothing of what they answered."""
        readers = []
        for name in study.readers:
            now = self._studies.progress(study, name)
            turns = (Turn(study, name, i + 1) for i in range(len(study.rounds)))
            answered = [len(self._studies.answered(turn)) for turn in turns]
            where = {"state": now.state, "round": now.turn.round, "opens": now.opens}
            readers.append({"name": name, "answered": answered, **where})
        keys = "id", "name", "created", "task", "rounds", "washout_days", "seed"
        return {key: getattr(study, key) for key in keys} | {
            "closed": self._studies.closed(study),
            "cases": len(study.cases),
            "slides": len({case.slide for case in study.cases}),
            "strata": Counter(sorted(case.stratum for case in study.cases if case.stratum)),
            "readers": readers,
        }

    async def _list(self, request: web.Request) -> web.Response:
        with_role(request, ADMIN)
        return await json_of(lambda: {"studies": list(map(self._shown, self._studies.listed()))})

    async def _show(self, request: web.Request) -> web.Response:
        return await json_of(lambda: self._shown(self._study(request)))

    async def _choices(self, request: web.Request) -> web.Response:
        def choices() -> object:
            jobs = [
                {
                    "id": j.id,
                    "name": j.name,
                    "accession": j.request.accession,
                    "assay": j.request.assay,
                }
                for j in reversed(readable_jobs(self._store, None))
            ]
            return {
                "tasks": offered_tasks(),
                "readers": possible_readers(self._tokens),
                "jobs": jobs,
            }

        with_role(request, ADMIN)
        return await json_of(choices)

    async def _create(self, request: web.Request) -> web.Response:
        def made() -> object:
            plan, task = convert(asked.plan, Plan, "the study"), task_named(asked.task)
            sources = from_jobs(self._store, asked.jobs, task.assay)
            with tempfile.TemporaryDirectory() as folder:
                for name, content in asked.regions.items():
                    if not is_plain_name(name):
                        raise UsageError(f"{name!r} is not a plain file name")
                    Path(folder, name).write_bytes(content)
                files = [Path(folder, name) for name in asked.regions]
                try:
                    study = create(self._studies, self._tokens, plan, task, sources, files)
                except UsageError as error:
                    raise UsageError(str(error).replace(f"--roi {folder}/", "")) from error
            _log.info("study %s was made with token %r", study.id, token.name)
            return self._shown(study)

        token, asked = with_role(request, ADMIN), await typed_body(request, _Asked)
        return await json_of(made)

    async def _close(self, request: web.Request) -> web.Response:
        await asyncio.to_thread(self._studies.end, study := self._study(request))
        _log.info("study %s was closed with token %r", study.id, request[TOKEN].name)
        return await self._show(request)

    async def _delete(self, request: web.Request) -> web.Response:
        await asyncio.to_thread(self._studies.delete, study := self._study(request))
        await asyncio.to_thread(self._frames.forget)
        self._page.cache_clear()
        _log.info("study %s was deleted with token %r", study.id, request[TOKEN].name)
        return web.json_response({})

    async def _export(self, request: web.Request) -> web.Response:
        def zipped(study: Study) -> bytes:
            with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
                for path, text in exported(study, answers_of(self._studies, study)).items():
                    archive.writestr(path, text)
            return file.getvalue()

        body = await asyncio.to_thread(zipped, self._study(request))
        return web.Response(body=body, content_type="application/zip")

    async def _agreement(self, request: web.Request) -> web.Response:
        if not self._studies.closed(study := self._study(request)):
            raise RefusalError("FAILED_PRECONDITION", "the report is made once the study is closed")
        asked = study.id, request.match_info["key"], whole_number(request, "round")
        async with self._drawing:
            return report_response(await asyncio.to_thread(self._page, *asked))

    def _agreement_page(self, study_id: str, key: str, number: int) -> bytes:
        from slidemeter.readings.agreement import agreement_page  # slow to import

        study = self._studies.get(study_id)
        outcome = next((each for each in study.task.outcomes if each.key == key), None)
        if not (outcome and 1 <= number <= len(study.rounds)):
            raise RefusalError("NOT_FOUND", "the study has no such score or round")
        rows = [each.row for each in answers_of(self._studies, study)]
        return agreement_page(study, rows, outcome, number)
