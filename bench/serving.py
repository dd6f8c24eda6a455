"""The server against local scoring, and Triton against the embedded runner."""

import hashlib
import os
import socket
import statistics
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import slidemeter
from harness import SLIDEMETER, WORK, report, slide_of, timed
from slidemeter_client import Client

OUT = WORK / "results"
FIELD_MM2 = 0.1185


@contextmanager
def running(*arguments):
    command = [*SLIDEMETER, *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.terminate()
            process.communicate()


def paired(ours, reference, repeats):
    """The median of each one's seconds, taken in turn."""
    pairs = [(ours(), reference()) for _ in range(repeats)]
    return tuple(map(statistics.median, zip(*pairs, strict=True)))


def locally(path, **options):
    return timed(lambda: slidemeter.score(path, out=OUT, **options)).wall_s


def copy_and_hash(path, folder):
    """With a sync, as the server owes one before it answers."""
    digest = hashlib.sha256()
    with path.open("rb", buffering=0) as source, tempfile.TemporaryFile(dir=folder) as copy:
        start = time.perf_counter()
        while piece := source.read(2**20):
            digest.update(piece)
            copy.write(piece)
        copy.flush()
        os.fsync(copy.fileno())
        return time.perf_counter() - start


def server():
    field, slide, large = map(slide_of, (FIELD_MM2, 25, 100))
    with (
        tempfile.TemporaryDirectory(dir=WORK) as data,
        running("serve", "--data", data, "--listen", "127.0.0.1:0") as process,
    ):
        address = process.stdout.readline().decode().strip().rpartition("=")[2]
        client = Client(address, Path(data, "token").read_text())

        def round_trip(path, from_last_byte=False):
            marks = [time.perf_counter()]
            job = client.submit(path, progress=lambda *_: marks.append(time.perf_counter()))
            client.result(client.wait(job.job_id).job_id)
            return time.perf_counter() - marks[-1 if from_last_byte else 0]

        def upload():
            start = time.perf_counter()
            job = client.submit(large, mpp=5)  # too coarse, so that no scoring follows
            seconds = time.perf_counter() - start
            client.delete(client.wait(job.job_id).job_id)
            return seconds

        paired(lambda: round_trip(field), lambda: locally(field), 15)
        ours, local = paired(lambda: round_trip(field), lambda: locally(field), 31)
        figure = f"{ours / local:.2f}× ({ours * 1000:.0f} against {local * 1000:.0f} ms)"
        report("One field's round trip, against the call in process", figure, "≤ 1.5×")
        ours, local = paired(lambda: round_trip(slide, True), lambda: locally(slide), 3)
        figure = f"{ours / local:.2f}× ({ours:.1f} against {local:.1f} s)"
        report("25 mm², last byte to result, against local scoring", figure, "≤ 1.1×")
        ours, local = paired(upload, lambda: copy_and_hash(large, data), 5)
        size_mb = large.stat().st_size / 1e6
        figure = f"{local / ours:.2f}× ({size_mb / ours:.0f} against {size_mb / local:.0f} MB/s)"
        report("Upload speed, against copying and hashing", figure, "≥ 0.5×")


def triton():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    subprocess.run([*SLIDEMETER, "triton", "--install-only"], check=True)
    with running("triton", "--listen", address) as process:
        while process.poll() is None and not _answers(address):
            pass
        locally(slide_of(1))
        for area_mm2, repeats, target in ((FIELD_MM2, 21, ""), (25, 3, "≤ 1.2×")):
            path = slide_of(area_mm2)
            ours, local = paired(
                lambda p=path: locally(p, triton=address), lambda p=path: locally(p), repeats
            )
            figure = f"{ours / local:.2f}× ({ours:.2f} against {local:.2f} s)"
            report(f"{area_mm2} mm² on Triton with shared memory, against embedded", figure, target)


def _answers(address):
    try:
        return locally(slide_of(1), triton=address)
    except slidemeter.RunnerError:
        return False
