"""Regions reach a server in each format, with the choice among their classes."""

import gzip

import pytest

import slidemeter
from slidemeter_client import RefusedError
from slidemeter_client.cli import main
from support.inputs import rectangle, write_features

LAYER = """<Annotation Name="{}"><Regions><Region Type="1"><Vertices>
<Vertex X="{}" Y="0"/><Vertex X="{}" Y="400"/></Vertices></Region></Regions></Annotation>"""


def test_classes_are_chosen_as_in_a_local_run(client, crop, tmp_path):
    halves = {"Tumor": (0, 200), "Süß": (200, 400)}
    features = (rectangle(a, 0, b, 400, classification=name) for name, (a, b) in halves.items())
    plain, packed, xml = write_features(tmp_path / "a", *features), tmp_path / "b", tmp_path / "c"
    packed.write_bytes(gzip.compress(plain.read_bytes()))
    layers = "".join(LAYER.format(name, *sides) for name, sides in halves.items())
    xml.write_text(f"<Annotations>{layers}</Annotations>", "utf-16")
    for roi, classes, name in ((packed, (), "Tumor"), (xml, "süß", "Süß")):
        job = client.wait(client.submit(crop(), roi=roi, roi_classes=classes).job_id)
        served = client.result(job.job_id)
        assert [region["classification"] for region in served["regions"]] == [name]
        assert served["scores"] == slidemeter.score(crop(), roi=plain, roi_classes=name).scores
    with pytest.raises(RefusedError, match="no region has the class 'Fat': 1 'Tumor', 1 'Süß'"):
        client.submit(crop(), roi=xml, roi_classes=["Fat"])


def test_the_client_drops_no_repeated_option(capsys):
    with pytest.raises(SystemExit):
        main(["submit", "a.tif", "--token-file", "t", "--reader", "a", "--reader", "b"])
    assert "--reader: it takes one value" in capsys.readouterr().err
