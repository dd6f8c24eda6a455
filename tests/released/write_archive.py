"""Write `31d4625.tar.xz`: what that release stores, and what it answers when asked about it.

This ran once, and shows how the archive was made. It needs the release's code and test helpers:

    PYTHONPATH=$RELEASE/server:$RELEASE/kernels:$RELEASE/client:$RELEASE/tests \
        python write_archive.py 31d4625.tar.xz

All slides are drawn. The tokens in the archive open nothing but its own job store.
"""

import contextlib
import json
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
from inputs import rectangle, write_features, write_tiff
from laboratory import Lis, in_background, observations, pyramid, store
from onnx import TensorProto, helper, numpy_helper
from PIL import Image
from review_api import Api, Reviewed, corners
from servers import SLIDEMETER, Server, free_port, until

from slidemeter.inference.model_folder import write_model
from slidemeter.slides.drawn import draw_cytospin, draw_tissue

LEFT = corners(0, 0, 500, 750)
PATCH = corners(100, 100, 300, 300)
RIGHT = corners(600, 100, 850, 600)
ACCESSION = {"accession": "S27-99"}
HEADER = ("OBR.F2", "OBR.F25", "SPM.F2")
EDITS = {
    "morphometry": [
        {"action": "reject", "ids": [20, 21, 22, 40]},
        {"action": "restore", "ids": [21]},
        {"action": "include", "points": LEFT},
        {"action": "exclude", "points": PATCH},
        {"action": "include", "points": RIGHT},
        {"action": "erase", "area": 5},
        {"action": "reject", "ids": [60]},
        {"action": "undo"},
        {"action": "sign_off"},
        {"action": "reopen", "reason": "the second area is tumour too"},
        {"action": "revert", "revision": 5},
        {"action": "sign_off"},
    ],
    "case": [
        {"action": "include", "points": corners(0, 0, 250, 300), "crop": 1},
        {"action": "reject", "ids": [15]},
        {"action": "sign_off"},
    ],
    "marked": [{"action": "exclude", "points": PATCH}, {"action": "reject", "ids": [50]}],
    "hemosiderin": [
        {"action": "grade", "ids": [1, 2, 3], "grade": 4},
        {"action": "reject", "ids": [4, 5]},
        {"action": "exclude", "points": PATCH},
        {"action": "sign_off"},
    ],
    "stils": [
        {"action": "reject", "ids": list(range(10, 200, 3))},
        {"action": "exclude", "points": RIGHT},
        {"action": "sign_off"},
    ],
    "regions": [
        {"action": "include", "points": LEFT},
        {"action": "exclude", "points": PATCH},
        {"action": "sign_off"},
        {"action": "reopen", "reason": "the wrong block"},
        {"action": "no_score", "reason": "not this patient's tissue"},
    ],
    "dicom": [{"action": "sign_off"}],
}
LATER_EDITS = [
    {"action": "undo"},
    {"action": "exclude", "points": corners(20, 20, 90, 90)},
    {"action": "sign_off"},
]


def colour_rule(weights, biases, map_px, side):
    """A network whose maps are sigmoids of the mean colour within `side` map pixels."""
    kernel = np.array(weights, "f4")[:, :, None, None]
    constants = {"w": kernel, "b": np.array(biases, "f4"), "full": np.array(255, "f4")}
    pooling = {"kernel_shape": [map_px] * 2, "strides": [map_px] * 2}
    smoothing = {"kernel_shape": [side] * 2, "pads": [side // 2] * 4}
    nodes = [
        helper.make_node("Cast", ["image"], ["a"], to=TensorProto.FLOAT),
        helper.make_node("Transpose", ["a"], ["c"], perm=[0, 3, 1, 2]),
        helper.make_node("AveragePool", ["c"], ["d"], **pooling),
        helper.make_node("AveragePool", ["d"], ["e"], **smoothing),
        helper.make_node("Conv", ["e", "w", "b"], ["f"]),
        helper.make_node("Sigmoid", ["f"], ["g"]),
        helper.make_node("Mul", ["g", "full"], ["h"]),
        helper.make_node("Cast", ["h"], ["maps"], to=TensorProto.UINT8),
    ]
    graph = helper.make_graph(
        nodes,
        "colour rule",
        [helper.make_tensor_value_info("image", TensorProto.UINT8, ["n", "y", "x", 3])],
        [helper.make_tensor_value_info("maps", TensorProto.UINT8, ["n", len(biases), "r", "c"])],
        [numpy_helper.from_array(value, name) for name, value in constants.items()],
    )
    opsets = [helper.make_opsetid("", 17)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=8).SerializeToString()


def write_models():
    shared = {"stain": "H&E", "limits": "A colour rule, for drawn slides only."}
    shared |= {"finest_mpp": 0.05, "tile_px": 512, "halo_px": 32, "stride_px": 16}
    write_model(
        Path("models/nuclei"),
        colour_rule([[0, -1, 0]] * 2, [100.5, 85.5], 1, 1),
        **shared | {"task": "instances", "mpp": 0.5, "coarsest_mpp": 0.6, "growth_um": 2.0},
        classes=["foreground", "core"],
        thresholds=[0.5, 0.5],
    )
    write_model(
        Path("models/cells"),
        colour_rule([[0, -1 / 32, 0]] * 2, [3.3, 2.4], 4, 3),
        **shared | {"task": "points", "mpp": 0.5, "coarsest_mpp": 1.35, "map_px": 4},
        classes=["cell", "lymphocyte"],
        thresholds=[0.5, 0.5],
        suppression_um=6.0,
        constants={"lymphocyte_um2": 40.0},
    )
    write_model(
        Path("models/tissue"),
        colour_rule([[-0.25, 0, 0], [0.25, 0, 0], [0, 0, 0]], [47, -47, -9], 4, 3),
        **shared | {"task": "regions", "mpp": 2.0, "coarsest_mpp": 1.35, "map_px": 4},
        classes=["tumour", "stroma", "necrosis"],
        thresholds=[],
        cleanup=[("fill_holes", 24, "tumour")],
    )


def write_slide(name, rgb, mpp=0.5):
    write_tiff(Path("slides", name), rgb, mpp, tile=(256, 256), compression="jpeg")


def tissue(width, height, seed):
    """At 0.5 µm/px."""
    return np.array(Image.fromarray(draw_tissue(2 * width, 2 * height, seed).rgb).reduce(2))


def write_inputs():
    rgb = tissue(900, 750, 0)
    rgb[:, :300] = rgb[:, :300] * 0.85  # which the tissue model takes for tumour
    write_slide("section.tif", rgb)
    write_slide("glass.tif", np.full((300, 300, 3), 243, np.uint8))
    for number in range(12):
        write_slide(f"dog-{number}.tif", tissue(400, 350, number + 1))
    rgb, points, grades = draw_cytospin(1100, 1100)
    write_slide("cytospin.tif", rgb, 1.0)
    Path("slides/broken.tif").write_bytes(b"II*\0 and then nothing of a TIFF")
    rows = [f"{x:.1f},{y:.1f},{grade}\n" for (x, y), grade in zip(points, grades, strict=True)]
    Path("slides/reader.csv").write_text("".join(["x,y,grade\n", *rows]))
    halves = rectangle(0, 0, 450, 750, name="left"), rectangle(460, 0, 900, 700, name="right")
    write_features(Path("slides/halves.geojson"), *halves)
    write_features(Path("slides/whole.geojson"), rectangle(0, 0, 400, 350))
    Image.fromarray(draw_tissue(800, 800).labels.astype("u2")).save("slides/labels.png")
    rows = [f"dog-{n},{5 + 3 * n},{int(n % 3 != 1)},{9 + n % 4}\n" for n in range(12)]
    for name, part in (("first", rows[:6]), ("later", rows[6:])):
        Path(f"{name}.csv").write_text("".join(["dog,months,died,by_hand\n", *part]))


def printed(command):
    ran = subprocess.run([*SLIDEMETER, *command.split()], stdout=subprocess.PIPE, text=True)
    assert ran.returncode in (0, 1), command
    return ran.stdout


def write_studies():
    for number in range(12):
        out = "cohort" if number < 6 else "scratch"
        marked = f"--roi slides/whole.geojson --out {out}"
        printed(f"score slides/dog-{number}.tif --model models/nuclei --no-quality {marked}")
    outcome = "--case dog --time months --event died"
    prognosis = f"study prognosis first.csv {outcome} --results cohort --marker area_sd_um2"
    printed(f"{prognosis} --sensitivity 75 --write-cutoffs ours.toml --species dog --tumour MCT")
    printed(f"study prognosis later.csv {outcome} --results scratch --validate ours.toml")
    shutil.rmtree("scratch")
    printed(
        "score slides/dog-0.tif slides/dog-1.tif slides/dog-2.tif slides/broken.tif --out batch"
    )
    accuracy = "study accuracy first.csv --case dog --reference by_hand --score area_sd_um2"
    commands = f"{prognosis} --sensitivity 75", f"{accuracy} --results batch/summary.csv"
    return {command: json.loads(printed(f"{command} --json")) for command in commands}


def write_results():
    """Those with `--model` can be scored again, whatever becomes of the shipped models."""
    halves, exports = "--roi slides/halves.geojson", "--export geojson,csv"
    commands = {
        "all_tissue": "score slides/section.tif --export geojson,csv,labels",
        "marked": f"score slides/section.tif {halves} --cutoffs canine-mct",
        "case": "score slides/dog-0.tif slides/dog-1.tif --case dog --cutoffs canine-mct",
        "incomplete": "score slides/dog-0.tif slides/glass.tif slides/broken.tif --case dog",
        "not_evaluable": "score slides/glass.tif",
        "outlines": "measure slides/labels.png --mpp 0.25 --cutoffs canine-mct",
        "hemosiderin": "score slides/cytospin.tif --assay hemosiderin --reader slides/reader.csv "
        f"{exports}",
        "own_cutoffs": f"score slides/section.tif {halves} --cutoffs ours.toml {exports} "
        "--model models/nuclei --no-quality",
        "stils": f"score slides/section.tif --assay stils {halves} {exports} "
        "--model models/tissue --model models/cells --no-quality",
        "regions": "score slides/section.tif --assay regions --model models/tissue --no-quality",
    }
    for name, command in commands.items():
        printed(f"{command} --out scored/{name}")
    return commands


def start_server(folder, lis, **settings):
    models = [str(Path("models", name).resolve()) for name in ("tissue", "cells")]
    return Server(folder.resolve(), destinations=[lis.destination], models=models, **settings)


def submit_jobs(server, dicom_port):
    halves, jobs = {"roi": "slides/halves.geojson"}, {}
    with server.client(Path("scanner-token").read_text()) as client:

        def submit(name, slides, *arguments, **options):
            paths = [f"slides/{each}.tif" for each in slides.split()]
            identifiers = {"accession": f"S27-{len(jobs)}", "slide_id": "A1", "case_id": "C-7"}
            job = client.submit(paths, *arguments, key=name, **identifiers | options)
            jobs[name] = client.wait(job.job_id).job_id

        submit("morphometry", "section", cutoffs="canine-mct", export=["geojson", "csv"])
        submit("case", "dog-0 dog-1", case="Bärli", cutoffs="canine-mct", priority="urgent")
        submit("marked", "section", **halves, accession=None)
        submit("hemosiderin", "cytospin", "hemosiderin", reader="slides/reader.csv")
        submit("stils", "section", "stils")
        submit("regions", "section", "regions")
        submit("not_evaluable", "glass")
        submit("failed", "broken")
    tags = {"AccessionNumber": "S27-50", "PatientID": "P-9"}
    fine, coarse = pyramid(draw_tissue(384, 384).rgb & 0xF8, **tags)
    for name, level in (("superseded", coarse), ("dicom", fine)):
        assert store(dicom_port, level) == [0]
        with server.client() as client:
            new = until(lambda: {job.job_id for job in client.jobs()} - {*jobs.values()})
            jobs[name] = client.wait(*new).job_id
    return jobs


def write_watchers_record(server):
    """One slide is scored, one has no score, and one has a result that is still to be fetched."""
    watch = [sys.executable, "-m", "slidemeter_client", "watch", "scanner", "--once"]
    watch += ["--quiet", "0", "--state", "watcher.sqlite", "--server", server.address]
    watch += ["--token-file", "scanner-token"]
    Path("scanner").mkdir()
    for name in ("dog-2", "glass"):
        shutil.copy(f"slides/{name}.tif", "scanner")
    subprocess.run(watch)
    shutil.copy("slides/dog-3.tif", "scanner")
    subprocess.run([*watch, "--out", "first.csv/no-folder"])


def review(job, changes):
    for change in changes:
        job.change(**change)
    return job.result


def is_delivered(api):
    jobs = api.get("jobs")["jobs"]
    return all(each["state"] != "waiting" for job in jobs for each in job["deliveries"])


def write_job_store():
    lis, port = Lis(), free_port()
    dicom = {"listen": f"127.0.0.1:{port}", "callers": ["SCANNER"], "quiet_s": 0.2}
    with start_server(Path("server"), lis, dicom=dicom) as server:
        for role in ("scanner", "reviewer"):
            Path(f"{role}-token").write_text(server.add_token(f"{role}-1", role))
        api = Api(server, Path("reviewer-token").read_text())
        with in_background(lis):
            jobs = submit_jobs(server, port)
            write_watchers_record(server)
            review(Reviewed(api, jobs["morphometry"]), EDITS["morphometry"][:9])
            until(lambda: is_delivered(api))
            lis.answer = lambda message: [message.create_ack("AE")]
            review(Reviewed(api, jobs["case"]), EDITS["case"])
            until(lambda: is_delivered(api))
        # The LIS is away now, so these messages wait.
        review(Reviewed(api, jobs["morphometry"]), EDITS["morphometry"][9:])
        for name in ("marked", "hemosiderin", "stils", "regions", "dicom"):
            review(Reviewed(api, jobs[name]), EDITS[name])
        answers = {name: answers_about(Reviewed(api, job_id)) for name, job_id in jobs.items()}
        with server.client() as client:
            queued = client.submit("slides/section.tif", "regions", accession="S27-60").job_id
    Path("server/data").rename("data")  # as `kill -9` left it
    shutil.rmtree("server")
    return {"jobs": answers, "queued": queued}


def answers_about(job):
    row = job.get("")
    revisions = range(row["revision"] + 1) if row["state"] == "done" else []
    is_open = revisions and not row["superseded_by"]
    return {
        "row": row,
        "results": [job.get(f"/result?revision={number}") for number in revisions],
        "history": job.get("/review")["history"] if is_open else [],
    }


def record_what_follows(answers):
    """On a copy: the messages that waited, and then further review of each job."""
    shutil.copytree("data", "copy/data")
    with in_background(Lis()) as lis, start_server(Path("copy"), lis) as server:
        api = Api(server, Path("reviewer-token").read_text())
        until(lambda: is_delivered(api))
        for name in EDITS:
            job = Reviewed(api, answers["jobs"][name]["row"]["id"])
            reopening = [{"action": "reopen", "reason": "again"}] if name != "marked" else []
            changes = reopening + (LATER_EDITS if name != "dicom" else LATER_EDITS[1:])
            answers["jobs"][name]["later"] = [(each, job.change(**each)) for each in changes]
        api.must("POST", f"jobs/{answers['jobs']['marked']['row']['id']}/accession", ACCESSION)
        until(lambda: is_delivered(api))
    shutil.rmtree("copy")
    for job in answers["jobs"].values():
        own = [each for each in lis.messages if each["OBR.F3"] == job["row"]["id"]]
        job["messages"] = [
            {"header": [each[field] for field in HEADER], "observations": observations(each)}
            for each in own
        ]


def anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


if __name__ == "__main__":
    archive = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        write_models()
        write_inputs()
        answers = {"studies": write_studies(), "commands": write_results(), **write_job_store()}
        record_what_follows(answers)
        for unneeded in ("cohort/*/report.html", "batch/*/report.html", "slides/dog-*"):
            for path in Path().glob(unneeded):
                path.unlink()
        Path("answers.json").write_text(json.dumps(answers))
        with tarfile.open(archive, "w:xz", preset=9) as packed:
            packed.add(".", filter=anonymous)
