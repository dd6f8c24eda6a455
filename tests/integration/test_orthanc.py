"""Orthanc converts a real slide to DICOM and sends it. It listens on no port."""

import json
import shutil
import subprocess

import pytest

import slidemeter
from support.laboratory import Lis, in_background, observations, validated
from support.ordering import order_message, order_table, send_order
from support.servers import Server, free_port, until

pytestmark = pytest.mark.integration
# Runs once Orthanc has started: it takes in the files, and sends them to Slidemeter.
SCRIPT = """
function Initialize()
  local instances = {}
  for _, path in ipairs({%s}) do
    local content = io.open(path, 'rb'):read('*a')
    table.insert(instances, ParseJson(RestApiPost('/instances', content))['ID'])
  end
  local answer = RestApiPost('/modalities/slidemeter/store', DumpJson(instances, true))
  print(answer and 'store: accepted' or 'store: refused')
end
"""


def converted(slide, folder, accession, *options):
    folder.mkdir()
    dataset = json.loads(subprocess.check_output(["OrthancWSIDicomizer", "--sample-dataset"]))
    dataset |= {"AccessionNumber": accession, "ContainerIdentifier": "A1", "PatientID": "P-1"}
    (described := folder / "dataset.json").write_text(json.dumps(dataset))
    # Its version 1.1 divides the width by the rows, and the height by the columns.
    size = f"--imaged-width={2967 * 0.000499}", f"--imaged-height={2220 * 0.000499}"
    command = "OrthancWSIDicomizer", "--dataset", described, "--folder", folder, *size
    subprocess.run([*command, *options, slide], check=True, capture_output=True)
    return sorted(folder.glob("*.dcm"))


def is_accepted(files, port):
    folder = files[0].parent
    (script := folder / "send.lua").write_text(SCRIPT % ", ".join(f"[[{f}]]" for f in files))
    settings = {
        "HttpServerEnabled": False,
        "DicomServerEnabled": False,
        "DicomAet": "ORTHANC",
        "DicomModalities": {"slidemeter": ["SLIDEMETER", "127.0.0.1", port]},
        "StorageDirectory": str(folder / "storage"),
        "IndexDirectory": str(folder / "storage"),
        "LuaScripts": [str(script)],
    }
    (config := folder / "orthanc.json").write_text(json.dumps(settings))
    program = shutil.which("Orthanc") or "/usr/sbin/Orthanc"
    with subprocess.Popen([program, config], stderr=subprocess.PIPE, text=True) as orthanc:
        try:
            return "accepted" in next(line for line in orthanc.stderr if "store: " in line)
        finally:
            orthanc.kill()


def test_what_orthanc_may_send_is_scored_and_the_rest_is_refused(data, tmp_path):
    slide, port, orders = data / "slides/derived/cmu1-pyramid.tif", free_port(), order_table()
    dicom = {"listen": f"127.0.0.1:{port}", "callers": ["ORTHANC"], "quiet_s": 0.2}
    kinds = {
        "as-it-is": [],
        # Implicit VR, which Orthanc must convert. The finest level is in two parts.
        "uncompressed": ["--compression=none"],
    }
    with (
        in_background(Lis()) as lis,
        Server(
            tmp_path / "s", destinations=[lis.destination], dicom=dicom, orders=orders
        ) as server,
    ):
        for name, options in kinds.items():
            send_order(orders, order_message(f"order-{name}", name, "A1"))
            assert is_accepted(converted(slide, tmp_path / name, name, *options), port)
        # It labels RGB in JPEG 2000 as subsampled YCbCr.
        mislabelled = converted(slide, tmp_path / "j2k", "j2k", "--compression=jpeg2000")
        assert not is_accepted(mislabelled, port)
        until(lambda: len(lis.messages) == len(kinds))
        assert len(list(server.client().jobs())) == len(kinds)
    assert "its colour space must be" in server.log.read_text()
    expected = slidemeter.score(slide).scores["count"]
    for message, name in zip(map(validated, lis.messages), kinds, strict=True):
        assert (message["OBR.F2.R1.C1"], message["PID.F3.R1.C1"]) == (f"order-{name}", "P-1")
        count, _, status = observations(message)["morphometry.all_tissue.count"]
        assert (int(count), status) == (pytest.approx(expected, rel=0.02), "P")
