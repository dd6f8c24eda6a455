"""Every way in against the command line less its start-up, from the last byte to the result."""

import hashlib
import os
import shutil
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import pydicom
from pydicom import uid
from pynetdicom import AE

import loopback
import reviewing
from harness import WORK, in_turn, report, timed_in_process, timed_scoring
from slides import CYTOSPIN_MM2, FIELD_MM2, READER_MM2, REVIEW_MM2, SLIDE_MM2, WHOLE_MM2, slide_of

ROUNDS = 3
TARGET = "≤ 1.15×"
LARGE_MM2 = WHOLE_MM2 / 4
OTHER_ASSAY_MM2 = {"stils": READER_MM2, "regions": SLIDE_MM2, "hemosiderin": CYTOSPIN_MM2}


def ways_in(assay="morphometry", area_mm2=LARGE_MM2):
    field, slide = (slide_of(area, assay, "JPEG SVS") for area in (FIELD_MM2, area_mm2))
    subject = f"{assay}, {area_mm2:g} mm²"
    with (
        loopback.server() as server,
        loopback.triton() as triton,
        tempfile.TemporaryDirectory(dir=WORK) as scanner,
        _watching(server, Path(scanner), assay),
    ):
        ways = {
            "Python": partial(_locally, assay=assay),
            "gRPC": partial(_by_grpc, server.client, assay=assay),
            "The folder watcher": partial(_by_watcher, server.client, Path(scanner)),
            "Triton": partial(_locally, assay=assay, triton=triton),
        }
        in_turn(3, *(partial(way, field) for way in ways.values()))
        timers = [partial(way, slide) for way in ways.values()]
        command_s, *seconds = in_turn(ROUNDS, partial(_by_command, slide, assay), *timers)
        for name, own_s in zip(ways, seconds, strict=True):
            _against(f"{name}, {subject}", own_s, "the command line", command_s, TARGET)
        what = "Triton with shared memory"
        _against(f"{what}, {subject}", seconds[-1], "embedded", seconds[0], "≤ 1.2×")
        if assay != "morphometry":
            return
        whole_trip = partial(_by_grpc, server.client, field, from_last_byte=False)
        timers = partial(_locally, field), whole_trip, partial(ways["Triton"], field)
        local_s, trip_s, triton_s = in_turn(21, *timers)
        _against("One field's round trip", trip_s, "the call in process", local_s, "≤ 1.5×")
        _against(f"{what}, one field", triton_s, "embedded", local_s)
        _upload_speed(server.client, slide)


def dicom(assay="morphometry", area_mm2=LARGE_MM2):
    field, series = (slide_of(area, assay, "DICOM") for area in (FIELD_MM2, area_mm2))
    subject = f"{assay}, {area_mm2:g} mm²"
    with loopback.server(dicom_assay=assay) as server:
        in_turn(3, partial(_by_dicom, server, field))
        timers = partial(_by_command, series, assay), partial(_by_dicom, server, series)
        command_s, own_s = in_turn(ROUNDS, *timers)
    _against(f"DICOM's C-STORE, {subject}", own_s, "the command line", command_s, TARGET)


def other_assays():
    for assay, area_mm2 in OTHER_ASSAY_MM2.items():
        ways_in(assay, area_mm2)
        dicom(assay, area_mm2)


def review():
    with loopback.server() as server:
        job = server.client.wait(server.client.submit(slide_of(REVIEW_MM2)).job_id)
        token = server.token_file.read_text().strip()
        reviewing.review(server.addresses["http"], token, job.job_id)


def _against(what, own_s, other, other_s, target=""):
    figure = f"{own_s / other_s:.2f}× ({own_s:.2f} against {other_s:.2f} s)"
    report(f"{what}, against {other}", figure, target)


def _by_command(path, assay):
    """Without starting Python and loading the models and kernels, which a server has done."""
    field = slide_of(FIELD_MM2, assay)
    warm_s = min(_locally(field, assay=assay) for _ in range(2))
    start_up_s = timed_scoring(field, "--assay", assay)[0].wall_s - warm_s
    return timed_scoring(path, "--assay", assay)[0].wall_s - start_up_s


def _locally(path, **options):
    return timed_in_process(path, **options).wall_s


def _by_grpc(client, path, assay="morphometry", from_last_byte=True):
    marks = [time.perf_counter()]
    client.submit(path, assay=assay, progress=lambda *_: marks.append(time.perf_counter()))
    return _until_result(client, marks[-1 if from_last_byte else 0])


def _watching(server, scanner, assay):
    (scanner / "slides").mkdir()
    return loopback.running(
        *(sys.executable, "-m", "slidemeter_client", "watch", scanner / "slides"),
        *("--server", server.addresses["grpc"], "--token-file", server.token_file),
        *("--quiet", loopback.QUIET_S, "--state", scanner / "state", "--assay", assay),
    )


def _by_watcher(client, scanner, path):
    """From the scanner's last byte, so hashing and the upload count. Each copy is new content."""
    with (copy := shutil.copyfile(path, scanner / "next.svs")).open("ab") as file:
        file.write(os.urandom(16))
        file.flush()
        os.fsync(file.fileno())
    copy.replace(scanner / "slides/scan.svs")
    return _until_result(client, time.perf_counter())


def _by_dicom(server, folder):
    """As a new series each time."""
    sender, series = AE(loopback.CALLER), uid.generate_uid()
    sender.add_requested_context(uid.VLWholeSlideMicroscopyImageStorage, uid.JPEGBaseline8Bit)
    host, port = server.addresses["dicom"].split(":")
    association = sender.associate(host, int(port), ae_title="SLIDEMETER")
    # The smallest level goes last, and its sending counts, as the last byte's time is not known.
    for level in map(pydicom.dcmread, sorted(folder.iterdir())):
        level.SeriesInstanceUID, level.SOPInstanceUID = series, uid.generate_uid()
        began = time.perf_counter()
        assert association.send_c_store(level).Status == 0
    association.release()
    return _until_result(server.client, began)


def _until_result(client, began):
    """Seconds until the server's only job is scored and its result read. The job is deleted."""
    while not (job := next(client.jobs(), None)):
        assert time.perf_counter() - began < 120, "no job came"
        time.sleep(0.02)
    job = client.wait(job.job_id)
    assert job.scored, job.reason
    client.result(job.job_id)
    seconds = time.perf_counter() - began
    client.delete(job.job_id)
    return seconds


def _upload_speed(client, path):
    def upload():
        start = time.perf_counter()
        job = client.submit(path, mpp=5)  # too coarse, so that no scoring follows
        seconds = time.perf_counter() - start
        client.delete(client.wait(job.job_id).job_id)
        return seconds

    def copy_and_hash():
        """With a sync, as the server owes one before it answers."""
        digest = hashlib.sha256()
        with path.open("rb", buffering=0) as source, tempfile.TemporaryFile(dir=WORK) as copy:
            start = time.perf_counter()
            while piece := source.read(2**20):
                digest.update(piece)
                copy.write(piece)
            copy.flush()
            os.fsync(copy.fileno())
            return time.perf_counter() - start

    (ours, local), size_mb = in_turn(5, upload, copy_and_hash), path.stat().st_size / 1e6
    figure = f"{local / ours:.2f}× ({size_mb / ours:.0f} against {size_mb / local:.0f} MB/s)"
    report("Upload speed, against copying and hashing", figure, "≥ 0.5×")
