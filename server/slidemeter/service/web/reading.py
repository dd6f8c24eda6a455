"""All that a reader can call. A case goes by its place in the reader's own order, and no name."""

import asyncio
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import msgspec
from aiohttp import web

from slidemeter.drawing.paths import areas_path
from slidemeter.drawing.views import Window
from slidemeter.errors import InputError
from slidemeter.jobs.refusal import RefusalError
from slidemeter.jobs.tokens import READER
from slidemeter.readings.checking import grid_fields
from slidemeter.readings.design import Study
from slidemeter.readings.entries import Entry
from slidemeter.readings.frames import Frames
from slidemeter.readings.store import Studies, Turn
from slidemeter.review.pictures import TILE_PX
from slidemeter.service.web.access import READINGS_PATH
from slidemeter.service.web.requests import (
    TOKEN,
    finite_number,
    json_of,
    typed_body,
    whole_number,
    with_role,
)

Made = TypeVar("Made")
_log = logging.getLogger("slidemeter")


class Reading:
    def __init__(self, studies: Studies, frames: Frames, threads: int) -> None:
        self._studies, self._frames = studies, frames
        # Apart, so that a screen of tiles holds up no answer.
        self._decoders = ThreadPoolExecutor(threads, "frames")

    def routes(self) -> list[web.RouteDef]:
        study = f"{READINGS_PATH}/{{study}}"
        case = f"{study}/rounds/{{round}}/cases/{{position}}"
        return [
            web.get(READINGS_PATH, self._list),
            web.get(study, self._show),
            web.post(f"{study}/rounds/{{round}}/hand-in", self._hand_in),
            web.get(case, self._case),
            web.post(case, self._enter),
            web.get(f"{case}/overlay", self._overlay),
            web.get(f"{case}/tiles/{{halvings}}/{{column}}/{{row}}.jpg", self._tile),
        ]

    def _study(self, request: web.Request) -> Study:
        return self._studies.get(request.match_info["study"], with_role(request, READER).name)

    def _turn(self, request: web.Request) -> Turn:
        turn = Turn(self._study(request), request[TOKEN].name, whole_number(request, "round"))
        self._studies.check_open(turn)
        return turn

    def _place(self, request: web.Request) -> tuple[Turn, int]:
        """The round in hand, and the index of the case that is asked for."""
        turn = self._turn(request)
        order = turn.study.order(turn.reader, turn.round)
        return turn, order[whole_number(request, "position", below=len(order))]

    def _standing(self, study: Study, reader: str) -> dict[str, object]:
        turn, state, opens, answered = self._studies.progress(study, reader)
        return {
            "id": study.id,
            "name": study.name,
            "task": study.task,
            "state": state,
            "opens": opens,
            "round": turn.round,
            "rounds": len(study.rounds),
            "is_assisted": study.is_assisted(turn.round),
            "answered": [case in answered for case in study.order(reader, turn.round)],
        }

    async def _list(self, request: web.Request) -> web.Response:
        def listed() -> object:
            name = with_role(request, READER).name
            own = (study for study in self._studies.listed() if name in study.readers)
            return {"studies": [self._standing(study, name) for study in own]}

        return await json_of(listed)

    async def _show(self, request: web.Request) -> web.Response:
        return await json_of(lambda: self._standing(self._study(request), request[TOKEN].name))

    async def _hand_in(self, request: web.Request) -> web.Response:
        await asyncio.to_thread(lambda: self._studies.hand_in(self._turn(request)))
        return await self._show(request)

    async def _case(self, request: web.Request) -> web.Response:
        def shown() -> object:
            turn, index = self._place(request)
            case, marks = turn.study.cases[index], turn.study.task.marks
            reading, (width, height) = self._studies.reading(turn, index), case.size_px
            return {
                "image": {"width_px": width, "height_px": height, "mpp": case.parts[0].image.mpp_x},
                "tile_px": TILE_PX,
                "region_path": areas_path([part.area for part in case.parts], 0.5),
                "fields": [each.bounds for each in grid_fields(case, marks)] if marks else [],
                "fields_done": reading.fields_done,
                "marks": list(reading.marks.values()),
                "answer": reading.answer,
            }

        return await json_of(shown)

    async def _enter(self, request: web.Request) -> web.Response:
        turn, index = await asyncio.to_thread(self._place, request)
        entry: Entry = await typed_body(request, Entry)  # type: ignore[arg-type]
        return await json_of(lambda: {"time": self._studies.enter(turn, index, entry)})

    async def _overlay(self, request: web.Request) -> web.Response:
        def drawn() -> bytes:
            (study, _, number), index = self._place(request)
            if not study.is_assisted(number):
                raise RefusalError("PERMISSION_DENIED", "this round is blind")
            view = Window(*(finite_number(request, side) for side in Window._fields))
            place = self._studies.folder(study), study.cases[index]
            parts = self._frames.overlays(*place, view, finite_number(request, "px"))
            return msgspec.json.encode({"parts": parts})

        return web.json_response(body=await self._from_files(request, drawn))

    async def _tile(self, request: web.Request) -> web.Response:
        def picture() -> bytes:
            (study, _, _), index = self._place(request)
            place = (whole_number(request, name) for name in ("halvings", "column", "row"))
            return self._frames.tile(self._studies.folder(study), study.cases[index], *place)

        return web.Response(
            body=await self._from_files(request, picture), content_type="image/jpeg"
        )

    async def _from_files(self, request: web.Request, make: Callable[[], Made]) -> Made:
        """A file's fault can hold its name, so a reader is told only that there is one."""
        try:
            return await asyncio.get_running_loop().run_in_executor(self._decoders, make)
        except InputError:
            _log.warning("a slide of study %s cannot be read", self._study(request).id)
            raise InputError("this part of the case cannot be read") from None
