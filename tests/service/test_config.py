"""Settings are only read here. No address is called."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import tomli_w

from slidemeter.errors import UsageError
from slidemeter.inference.manifest import REPOSITORY
from slidemeter.jobs.request import JobRequest
from slidemeter.service.config import load_config

HL7 = {"kind": "hl7", "address": "127.0.0.1:2575"}
FHIR = {"kind": "fhir", "url": "https://lis.test/fhir"}
OPEN = {"callers": ["A"], "listen": "0.0.0.0:11112"}


def titled(**options):
    return {"callers": ["A"], "assays": {"B": {"assay": "morphometry", **options}}}


@pytest.fixture
def loaded(tmp_path):
    (tmp_path / "short").write_text("c2hvcnQ=")

    def load(**settings):
        (tmp_path / "config.toml").write_text(tomli_w.dumps(settings))
        return load_config(tmp_path, tmp_path / "config.toml", {})

    return load


def test_everything_is_off_until_it_is_configured(loaded):
    assert (loaded().destinations, loaded().dicom, loaded().review_url) == ((), None, None)
    assert loaded(dicom={"callers": ["A"]}).dicom.listen == "127.0.0.1:11112"


def test_the_link_follows_the_listener_unless_it_is_given(loaded):
    assert loaded(http="127.0.0.1:8080").review_url == "http://127.0.0.1:8080"
    config = loaded(review_url="https://lab.test:8443/", http_hosts=["Slides.Test"])
    assert (config.review_url, config.hosts) == ("https://lab.test:8443", ("slides.test",))


def test_plain_text_beyond_loopback_is_a_choice(loaded):
    remote = HL7 | {"address": "lis.test:2575"}
    with pytest.raises(UsageError, match="allow_unencrypted"):
        loaded(destinations=[remote])
    assert loaded(destinations=[remote | {"allow_unencrypted": True}]).destinations


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"review_url": "lab.test"}, "review_url"),
        ({"review_url": "https://lab.test:99999"}, "review_url"),
        ({"http_hosts": ["lab.test:80"]}, "without scheme or port"),
        ({"destinations": HL7}, "double brackets"),
        ({"destinations": [HL7, HL7]}, "`name` of its own"),
        ({"destinations": [{"kind": "fax"}]}, "hl7, fhir, webhook"),
        ({"destinations": [{"kind": "hl7"}]}, r"`destinations.address` \(entry 1\) must be given"),
        ({"destinations": [HL7 | {"adress": "x"}]}, "did you mean `destinations.address`"),
        ({"destinations": [HL7 | {"tls": "yes"}]}, "true or false"),
        ({"destinations": [HL7 | {"timeout_s": 0}]}, "positive"),
        ({"destinations": [HL7 | {"ca_file": "short"}]}, "not set to use TLS"),
        ({"destinations": [HL7 | {"ca_file": "short", "tls": True}]}, "PEM"),
        ({"destinations": [HL7 | {"codes": {"stils.a": "X", "stils.b": "X"}}]}, "two different"),
        ({"destinations": [HL7 | {"codes": {"ths": "X"}}]}, "assay's name"),
        ({"destinations": [HL7 | {"observations": ["ths"]}]}, "assay's name"),
        ({"destinations": [FHIR | {"url": "http://lis.test"}]}, "use https"),
        ({"destinations": [FHIR | {"url": "file:///a"}]}, "`url`"),
        ({"destinations": [FHIR | {"url": "https://a:b@lis.test"}]}, "token_file"),
        ({"destinations": [FHIR | {"token_file": "absent"}]}, "cannot be read"),
        ({"destinations": [FHIR | {"identifier_system": "urn:a|b"}]}, "must be a URI"),
        ({"destinations": [FHIR | {"kind": "webhook"}]}, "secret_file"),
        ({"destinations": [FHIR | {"kind": "webhook", "secret_file": "short"}]}, "base64"),
        ({"dicom": {}}, "`dicom.callers`"),
        ({"dicom": {"callers": ["A" * 17]}}, "not an AE title"),
        ({"dicom": {"callers": ["A"], "assays": {"B": "mitoses"}}}, "morphometry"),
        ({"dicom": {"callers": ["A"], "tls": True}}, "--tls-cert"),
        (
            {"dicom": titled(cutoffs="mine")},
            "dicom.assays.B`, the server's cut-offs for morphometry are",
        ),
        ({"dicom": titled(cutoff="canine-mct")}, "did you mean `dicom.assays.cutoffs`"),
        ({"dicom": titled(priority="soon")}, "urgent, routine, batch"),
        ({"destinations": [HL7 | {"codes": {"stils": {"a": "X"}}}]}, '"ours" = "CODE"'),
        ({"destinations": [HL7 | {"charset": "UTF-8"}]}, "one of: .*UNICODE UTF-8"),
        ({"dicom": OPEN}, "allow_unencrypted"),
        ({"dicom": OPEN | {"allow_unencrypted": True}}, "caller_addresses"),
    ],
)
def test_a_wrong_setting_is_named(loaded, settings, cause):
    with pytest.raises(UsageError, match=f"config.toml: .*{cause}"):
        loaded(**settings)


def test_the_command_line_overrules_the_file(tmp_path, monkeypatch):
    shutil.copytree(REPOSITORY / "nuclei", tmp_path / "beside/mine")
    shutil.copytree(REPOSITORY / "nuclei", tmp_path / "mine")
    (file := tmp_path / "beside/a.toml").write_text('models = ["mine"]\nlisten = "127.0.0.1:1"')
    monkeypatch.chdir(tmp_path)
    for options, port, folder in (
        ({"listen": None, "models": []}, 1, "beside/mine"),
        ({"listen": "127.0.0.1:2", "models": ["mine"]}, 2, "mine"),
    ):
        config = load_config(tmp_path, file, options)
        assert config.listen.port == port
        assert config.scoring.models["morphometry"] == (tmp_path / folder,)


@pytest.mark.parametrize("page", ["lis.md", "orders.md", "dicom.md", "server.md"])
def test_the_manuals_examples_load(tmp_path, page):
    manual = (Path(__file__).parents[2] / "docs" / page).read_text()
    for model in ("tuned-tissue", "our-classifier"):
        (tmp_path / model).symlink_to(REPOSITORY / "breast_tissue")
    (tmp_path / "fhir.token").write_text("token")
    (tmp_path / "webhook.secret").write_text("A" * 44)
    for example in re.findall(r"```toml\n(.*?)```", manual, re.DOTALL):
        (tmp_path / "config.toml").write_text(example)
        config = load_config(tmp_path, tmp_path / "config.toml", {})
        assert config.destinations or config.dicom or config.orders or config.limits.retention_days


def test_the_command_starts_without_the_dicom_libraries():
    code = "import sys, slidemeter.cli; print({'pydicom', 'pynetdicom'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_each_assay_can_have_models_of_its_own(tmp_path):
    tuned, other = (shutil.copytree(REPOSITORY / "breast_tissue", tmp_path / n) for n in "ab")
    (file := tmp_path / "config.toml").write_text('models = ["a"]\nassays.regions.models = ["b"]')
    scoring = load_config(tmp_path, file, {}).scoring
    first_models = [
        scoring.settings(JobRequest(a, ())).load_models()[0] for a in ("stils", "regions")
    ]
    assert [model.folder for model in first_models] == [tuned, other]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("assays.other.models = []", "the assay 'other' is not available"),
        ('assays.morphometry.models = ["macrophages"]', "`assays.morphometry`, .* no use for"),
        ('assays.hemosiderin.options.reader = "a.csv"', "belongs to one slide"),
    ],
)
def test_an_assays_wrong_setting_is_named(tmp_path, text, cause):
    (file := tmp_path / "config.toml").write_text(text)
    with pytest.raises(UsageError, match=cause):
        load_config(tmp_path, file, {})
