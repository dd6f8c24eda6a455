"""A laboratory on loopback: an LIS, a web server, a scanner, and a job store without workers."""

import asyncio
import copy
import re
import threading
import uuid
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import hl7
import numpy as np
import pytest
from hl7.mllp import start_hl7_server
from hl7apy.consts import VALIDATION_LEVEL
from hl7apy.parser import parse_message
from pydicom import Dataset, FileMetaDataset, uid
from pynetdicom import AE

from slidemeter.jobs.database import Database
from slidemeter.jobs.limits import Limits
from slidemeter.jobs.metrics import Metrics
from slidemeter.jobs.outbox import Route
from slidemeter.jobs.placing import Placing
from slidemeter.jobs.request import JobRequest
from slidemeter.jobs.store import Store
from slidemeter.jobs.tokens import Tokens
from slidemeter.lis.report import report_of
from slidemeter.results.record import Record
from support.servers import free_port

PAGE = "https://slidemeter.test"


@contextmanager
def in_background(manager):
    """Enter an asynchronous context manager on an event loop of its own."""
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    try:
        entered = asyncio.run_coroutine_threadsafe(manager.__aenter__(), loop).result()
        try:
            yield entered
        finally:
            leaving = manager.__aexit__(None, None, None)
            asyncio.run_coroutine_threadsafe(leaving, loop).result()
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()


class Lis:
    """python-hl7's MLLP server. `answer` gives a message's acknowledgements, or None to hang up."""

    def __init__(self, tls=None):
        self.port, self.tls, self.messages = free_port(), tls, []
        self.answer = lambda message: [message.create_ack()]
        self.destination = {"kind": "hl7", "address": f"127.0.0.1:{self.port}", "retry_max_s": 0.05}

    async def __aenter__(self):
        self._server = await start_hl7_server(
            self._serve, "127.0.0.1", self.port, encoding="utf-8", limit=2**22, ssl=self.tls
        )
        return self

    async def __aexit__(self, *failure):
        self._server.close()

    async def _serve(self, reader, writer):
        with suppress(EOFError, OSError):
            self.messages.append(message := await reader.readmessage())
            if (answers := self.answer(message)) is not None:
                for answer in answers:
                    writer.writemessage(answer)
                await reader.read()
        writer.close()

    def seen(self, *fields):
        return [tuple(message[field] for field in fields) for message in self.messages]


def validated(text):
    """Checked by hl7apy against v2.5.1, then parsed by python-hl7."""
    text = text.decode() if isinstance(text, bytes) else str(text)
    # hl7apy takes each part of OBX-5 for a short string, whatever OBX-2 says.
    shortened = re.sub(r"(\^Base64\^)[A-Za-z0-9+/=]+", r"\1AAAA", text)
    strict = parse_message(shortened, validation_level=VALIDATION_LEVEL.STRICT)
    assert strict.validate()
    assert (strict.name, strict.version) == ("ORU_R01", "2.5.1")
    return hl7.parse(text)


def observations(message):
    """Value, unit and status, by code. A part's number follows a #."""
    rows = {}
    for number in range(1, len(message.segments("OBX")) + 1):
        code, part, value, unit, status = (message[f"OBX{number}.F{f}"] for f in (3, 4, 5, 6, 11))
        key = f"{code}#{part}" if part else code
        assert key not in rows
        rows[key] = value, unit, status
    return rows


def ledger(lis):
    """What an LIS is left with: by accession and slide, whether it is signed, and its count.

    It files messages under OBR-3 and drops repeats. No final may be followed by another, or by a
    preliminary, unless it has been withdrawn.
    """
    latest = {}
    for message in {each["MSH.F10"]: each for each in lis.messages}.values():
        earlier = latest.get(key := message["OBR.F3"])
        if earlier and earlier["OBR.F25"] in "FC":
            assert message["OBR.F25"] in "CX", str(message)
        latest[key] = message
    held = {}
    for message in latest.values():
        if message["OBR.F25"] != "X":
            slide = message["OBR.F18"] or message["OBR.F2"], message["SPM.F2"]
            assert slide not in held
            (count,) = (
                int(value)
                for code, (value, _, status) in observations(message).items()
                if code.endswith(".count") and code.count(".") == 2 and status in "PFC"
            )
            held[slide] = message["OBR.F25"] != "P", count
    return held


def notes(message):
    return " ".join(message.unescape(str(segment[3])) for segment in message.segments("NTE"))


@contextmanager
def web_server(answer, tls=None):
    """`answer` gives a request body's (status, body, headers). `.requests` lists what came."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            server.requests.append((self.headers, body))
            status, content, headers = answer(body)
            self.send_response(status)
            for header in {"Content-Length": len(content), **headers}.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(content)

        def log_message(self, *unused):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.requests = []
        server.url = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}/in"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


class Lab:
    """A real store, whose jobs end with the documents that a test gives."""

    def __init__(self, folder, *routes):
        self.folder, self.database = folder, Database(folder)
        self.store = Store(self.database, folder, routes)
        self.outbox, self.metrics = self.store.outbox, Metrics(self.store)
        Tokens(self.database).make_first(folder)

    def scored(self, document, accession="A-1", reason=None, assay="morphometry", **identifiers):
        assay = document["assay"] if document else assay
        request = JobRequest(assay, ("a.svs",), accession=accession, **identifiers)
        upload = self.store.open_upload(1, uuid.uuid4().hex, [], 10)
        Placing(self.store).enqueue(upload, request, "a", "", Limits().max_queued_jobs)
        return self.finish(document, reason)

    def finish(self, document, reason=None):
        job, record = self.store.claim(None), document and Record.from_json(document)
        ending = {"reason": reason, "scored": bool(record and record.is_scored)}
        assert self.store.settle(job, "done" if document else "failed", record, **ending)
        return self.store.get(job.id)

    def sign(self, job, stage, document, revision=1, reviewer="reviewer-1"):
        with self.database.transaction() as connection:
            self.store.issuer.add(
                connection, job.id, stage, Record.from_json(document), revision, reviewer
            )

    def next_report(self, ending="sent", destination="hl7"):
        delivery = self.outbox.claim(destination)
        contents = self.outbox.contents(delivery)
        self.outbox.settle(delivery, ending, "" if ending == "sent" else "no")
        return report_of(delivery, self.store.get(delivery.job), contents, PAGE)

    def states(self, job=None):
        return [(d.status, d.state) for d in reversed(self.outbox.deliveries(job and job.id))]


@pytest.fixture
def lab(tmp_path):
    made = Lab(tmp_path / "data", Route("hl7"))
    with closing(made.database):
        yield made


@pytest.fixture
def document(scored):
    return copy.deepcopy(scored.document)


@pytest.fixture
def lis():
    with in_background(Lis()) as running:
        yield running


def pyramid(rgb, steps=(1, 2), **tags):
    """An uncompressed DICOM series at 0.25 µm/px, with a level for each step."""
    shared = {"StudyInstanceUID": uid.generate_uid(), "SeriesInstanceUID": uid.generate_uid()}
    shared |= {"AccessionNumber": "S27-1", "ContainerIdentifier": "S27-1-A1"} | tags
    return [_level(rgb[::step, ::step], 0.00025 * step, shared) for step in steps]


def _level(rgb, spacing_mm, tags, side=128):
    height, width, _ = rgb.shape
    padded = np.pad(rgb, [(0, -height % side), (0, -width % side), (0, 0)], constant_values=255)
    frames = padded.reshape(-1, side, padded.shape[1] // side, side, 3).swapaxes(1, 2)
    level, measures, groups = Dataset(), Dataset(), Dataset()
    measures.PixelSpacing, groups.PixelMeasuresSequence = [spacing_mm] * 2, [measures]
    level.update(
        {
            "SOPClassUID": uid.VLWholeSlideMicroscopyImageStorage,
            "SOPInstanceUID": uid.generate_uid(),
            "ImageType": ["ORIGINAL", "PRIMARY", "VOLUME", "NONE"],
            "DimensionOrganizationType": "TILED_FULL",
            "PhotometricInterpretation": "RGB",
            "SharedFunctionalGroupsSequence": [groups],
            "NumberOfFrames": frames.shape[0] * frames.shape[1],
            "TotalPixelMatrixColumns": width,
            "TotalPixelMatrixRows": height,
            "Rows": side,
            "Columns": side,
            "SamplesPerPixel": 3,
            "PlanarConfiguration": 0,
            "BitsAllocated": 8,
            "BitsStored": 8,
            "HighBit": 7,
            "PixelRepresentation": 0,
            **tags,
        }
    )
    level.add_new("PixelData", "OB", frames.tobytes())
    level.file_meta = FileMetaDataset()
    level.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    return level


def associate(port, caller="SCANNER", called="SLIDEMETER", **options):
    scanner = AE(caller)
    scanner.add_requested_context(
        uid.VLWholeSlideMicroscopyImageStorage, uid.ExplicitVRLittleEndian
    )
    scanner.add_requested_context("1.2.840.10008.1.1")
    return scanner.associate("127.0.0.1", port, ae_title=called, **options)


def store(port, *instances, **options):
    """In one association. Returns each status, or None where no answer came."""
    association = associate(port, **options)
    statuses = [association.send_c_store(instance).get("Status") for instance in instances]
    association.release()
    return statuses
