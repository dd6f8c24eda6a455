"""What the messages say, read back by other people's parsers."""

import json

import pytest
from fhir.resources.R4B.bundle import Bundle

import slidemeter
from slidemeter.assays.registry import ASSAYS
from slidemeter.lis.bundle import bundles_of
from slidemeter.lis.destinations import FhirDestination, Hl7Destination
from slidemeter.lis.oru import oru_message
from slidemeter.lis.transport import RejectedError
from slidemeter.lis.webhook import event_of
from support.inputs import rectangle, write_features, write_tiff
from support.laboratory import PAGE, notes, observations, validated

SD = "morphometry.all_tissue.area_sd_um2"
AWKWARD = "A|1^2&3~4\\F\\ é猫"


def oru(report, **settings):
    return oru_message(
        report, Hl7Destination(address="127.0.0.1:2575", **settings).open_channel().profile
    )


def resources(report, **settings):
    """By type, from a Bundle that validates and whose references all resolve."""
    (bundle,) = bundles_of(
        report, FhirDestination(url="https://lis.test", **settings).open_channel().systems
    )
    Bundle.model_validate_json(text := json.dumps(bundle))
    urls = [entry["fullUrl"] for entry in bundle["entry"]]
    assert len({*urls}) == len(urls)
    assert all(rest[:45] in urls for rest in text.split('"reference": "')[1:])
    found = {}
    for entry in bundle["entry"]:
        found.setdefault(entry["resource"]["resourceType"], []).append(entry["resource"])
    return found


def by_code(found):
    return {each["code"]["coding"][0]["code"]: each for each in found["Observation"]}


@pytest.fixture(scope="module")
def small(drawn, tmp_path_factory):
    return write_tiff(tmp_path_factory.mktemp("small") / "small.tif", drawn.rgb[:1100, :1100])


@pytest.fixture(scope="module")
def marked(slide, tmp_path_factory):
    halves = rectangle(0, 0, 1200, 2200, name=AWKWARD), rectangle(1200, 0, 2400, 2200, name="right")
    roi = write_features(tmp_path_factory.mktemp("roi") / "roi.geojson", *halves)
    published = ASSAYS["morphometry"].cutoff_files["canine-mct"].read_text()
    (cutoffs := roi.with_name("ours.toml")).write_text(published.replace("= true", "= false"))
    return slidemeter.score(slide, roi=roi, cutoffs=cutoffs).document


def test_a_result_names_its_accession_slide_assay_and_scope(lab, document):
    job = lab.scored(document, slide_id="A-1-2", patient_id="P-9")
    message = validated(raw := oru(lab.next_report()))
    fields = "OBR.F2", "OBR.F3", "OBR.F4", "OBR.F25", "SPM.F2", "PID.F3"
    assert [message[f] for f in fields] == ["A-1", job.id, "morphometry", "P", "A-1-2", "P-9"]
    found = observations(message)
    assert found[SD] == (f"{document['scores']['area_sd_um2']:.2f}", "um2", "P")
    assert found["morphometry.review_link"][0] == f"{PAGE}/#/jobs/{job.id}"
    numbers = [segment for segment in message.segments("OBX") if str(segment[2]) == "NM"]
    assert len(numbers) > 20
    assert all("not a tumour score" in str(s[3]) and "UCUM" in str(s[6]) for s in numbers)
    assert raw.isascii()
    assert b"--roi" not in raw


def test_status_goes_from_p_to_f_to_c_under_one_order(lab, document):
    job = lab.scored(document)
    lab.sign(job, "final", document)
    document["scores"]["area_sd_um2"] = 12.345
    lab.sign(job, "corrected", document, revision=3)
    reports = [lab.next_report() for _ in range(3)]
    messages = [validated(oru(report)) for report in reports]
    assert [(m["OBR.F3"], m["OBR.F25"], observations(m)[SD][2]) for m in messages] == [
        (job.id, status, status) for status in "PFC"
    ]
    assert len({message["MSH.F10"] for message in messages}) == 3
    assert (messages[2]["OBR.F32"], observations(messages[2])[SD][0]) == ("reviewer-1", "12.35")
    bundled = [resources(report)["DiagnosticReport"][0] for report in reports]
    assert [each["status"] for each in bundled] == ["preliminary", "final", "corrected"]
    assert bundled[0]["identifier"] == bundled[2]["identifier"]


def test_a_failed_job_goes_out_as_x_with_its_reason(lab):
    lab.scored(None, reason="the file is empty")
    message = validated(oru(report := lab.next_report()))
    assert message["OBR.F25"] == "X"
    assert observations(message)["morphometry.no_score"] == ("the file is empty", "", "X")
    (summary,) = resources(report)["DiagnosticReport"]
    assert summary["status"] == "cancelled"
    assert "the file is empty" in summary["conclusion"]


def test_a_verdict_of_no_score_deletes_the_earlier_numbers(lab, document):
    job = lab.scored(document)
    lab.sign(job, "final", document | {"status": "not_evaluable", "reason": "folded\r\nOBX|9"})
    _, report = lab.next_report(), lab.next_report()
    message = validated(oru(report))
    assert message["OBR.F25"] == "X"
    assert "No score: folded OBX|9" in notes(message)
    assert {(v, status) for v, unit, status in observations(message).values() if unit} == {
        ("", "D")
    }
    assert "valueQuantity" not in json.dumps(resources(report))
    assert event_of(report)["data"]["result"] is None


def test_a_changed_scope_deletes_the_old_values_once(lab, document, marked):
    job = lab.scored(document)
    lab.sign(job, "final", marked)
    lab.sign(job, "corrected", marked)
    lab.sign(job, "corrected", marked)
    endings = "sent", "failed", "sent", "sent"
    _, rejected, accepted, later = (lab.next_report(ending) for ending in endings)
    for report in (rejected, accepted):
        assert observations(validated(oru(report)))[SD] == ("", "um2", "D")
    assert SD not in observations(validated(oru(later)))
    assert by_code(resources(accepted))[SD]["status"] == "entered-in-error"


def test_regions_are_numbered_and_calls_are_not_validated(lab, marked):
    lab.scored(marked)
    found = observations(message := validated(oru(lab.next_report())))
    assert found["morphometry.region.name#1"][0] == AWKWARD
    assert found["morphometry.region.count#2"][0] == str(marked["regions"][1]["scores"]["count"])
    calls = [value for code, (value, _, _) in found.items() if ".call_" in code]
    assert len(calls) == len(marked["cutoffs"]["thresholds"])
    assert all("not validated" in call and "no call" not in call for call in calls)
    assert marked["cutoffs"]["species"] in notes(message)


def test_a_value_that_is_withheld_is_not_a_zero(lab, document):
    document["scores"] |= {"area_sd_um2": None, "area_skewness": -1e-9}
    lab.scored(document)
    found = observations(validated(oru(report := lab.next_report())))
    assert found[SD] == ("", "um2", "X")
    assert found["morphometry.all_tissue.area_skewness"][0] == "0.00"
    assert {"dataAbsentReason"} == {"dataAbsentReason", "valueQuantity"} & {
        *by_code(resources(report))[SD]
    }


def test_an_incomplete_case_says_so_beside_every_value(lab, small, tmp_path):
    (broken := tmp_path / "broken.tif").write_bytes(b"no")
    lab.scored(slidemeter.score([small, broken], case="case").document)
    message = validated(oru(report := lab.next_report()))
    assert observations(message)["morphometry.crop.no_score#2"][0]
    pooled = [each for code, each in by_code(resources(report)).items() if ".case." in code]
    assert pooled
    assert all("INCOMPLETE" in each["code"]["text"] for each in pooled)


def test_hemosiderin_sends_its_score_grades_and_call(lab, cytospin):
    scores = (result := slidemeter.score(cytospin[0], assay="hemosiderin")).scores
    lab.scored(result.document)
    found = observations(validated(oru(report := lab.next_report())))
    assert found["hemosiderin.all_tissue.ths"] == (f"{scores['ths']:.1f}", "{score}", "P")
    grades = [int(found[f"hemosiderin.all_tissue.grade_{n}_count"][0]) for n in range(5)]
    assert grades == scores["grade_counts"]
    assert "not validated" in found["hemosiderin.all_tissue.call"][0]
    quantity = by_code(resources(report))["hemosiderin.all_tissue.ths"]["valueQuantity"]
    assert quantity["value"] == round(scores["ths"], 1)


@pytest.mark.parametrize("assay", ["stils", "regions"])
def test_the_tissue_assays_send_every_score(lab, small, assay):
    # Drawn tissue need not look like a tumour, and its scores are sent whatever they are.
    document = slidemeter.score(small, assay=assay).document | {"status": "scored", "reason": None}
    lab.sign(lab.scored(document), "final", document)
    found = observations(validated(oru(report := lab.next_report())))
    scores = dict(document["scores"])
    for name, own in scores.pop("classes", {}).items():
        scores |= {f"class.{name}.{key}": value for key, value in own.items()}
    for key, value in scores.items():
        sent = found[f"{assay}.all_tissue.{key}"][0]
        if isinstance(value, int | float):
            assert float(sent) == pytest.approx(value, abs=0.5)
        else:
            assert sent == (value or "")
    assert len(resources(report)["Observation"]) == len(found) - 1


def test_every_unit_agrees_with_its_label():
    shown = {"(%": "%", "per mm²": "/mm2", "(µm²)": "um2", "(mm²)": "mm2", "(mm)": "mm"}
    for quantity in (each for assay in ASSAYS.values() for each in assay.quantities):
        expected = [unit for sign, unit in shown.items() if sign in quantity.label]
        assert quantity.finding(0).unit in (expected or ["1", "{count}", "{score}"]), quantity


@pytest.mark.parametrize("text", [AWKWARD, '""'])
def test_users_text_stays_text(lab, document, text):
    job = lab.scored(document, accession=text, slide_id=text)
    lab.sign(job, "final", document, reviewer=text)
    _, report = lab.next_report(), lab.next_report()
    message = validated(raw := oru(report))
    assert [message[field] for field in ("OBR.F2", "SPM.F2", "OBR.F32")] == [text] * 3
    assert message["MSH.F18"] == "UNICODE UTF-8"
    assert b'|""' not in raw
    assert resources(report)["Specimen"][0]["accessionIdentifier"]["value"] == text


def test_a_narrow_charset_never_alters_an_identifier(lab, document):
    lab.scored(document, accession="é-1")
    report = lab.next_report()
    assert b"|\xe9-1|" in oru(report, charset="8859/1")
    with pytest.raises(RejectedError, match="charset"):
        oru(report, charset="ASCII")


def test_a_site_chooses_codes_fields_and_observations(lab, document):
    job = lab.scored(document)
    raw = oru(
        lab.next_report(),
        codes={"morphometry": "NMORPH", SD: ("NSD", "99LAB")},
        observations=["*.area_sd_um2"],
        accession_field="OBR-3",
        receiving_facility="PATH^1.2.3^ISO",
    )
    message = validated(raw)
    assert list(observations(message)) == ["NSD"]
    fields = "OBR.F2", "OBR.F3", "OBR.F4", "OBX.F3.R1.C3", "MSH.F6.R1.C2"
    assert [message[field] for field in fields] == [job.id, "A-1", "NMORPH", "99LAB", "1.2.3"]


def test_two_results_of_one_slide_share_only_specimen_and_device(lab, document):
    lab.scored(document, slide_id="A-1-2"), lab.scored(None, assay="hemosiderin", slide_id="A-1-2")
    first, second = (resources(lab.next_report()) for _ in range(2))
    assert {*first} == {"DiagnosticReport", "Observation", "Specimen", "Device"}
    for kind in first:
        ids = [{each["identifier"][0]["value"] for each in one[kind]} for one in (first, second)]
        assert ids[0] == ids[1] if kind in ("Specimen", "Device") else ids[0].isdisjoint(ids[1])


def test_every_format_gives_a_value_with_its_caveat_and_the_models_limits(lab, document):
    lab.scored(document)
    report, code = lab.next_report(), "morphometry.all_tissue.solidity_mean"
    (limits,) = (model["limits"] for model in document["provenance"]["models"])
    message, bundle, event = validated(oru(report)), resources(report), event_of(report)["data"]
    assert f"{code}^Solidity, mean, not validated" in str(message)
    assert "not validated" in by_code(bundle)[code]["code"]["text"]
    (finding,) = (each for each in event["findings"] if each["code"] == "solidity_mean")
    assert (finding["value"], finding["caveat"]) == (
        document["scores"]["solidity_mean"],
        "not validated",
    )
    assert limits in notes(message)
    assert limits in bundle["DiagnosticReport"][0]["conclusion"]
    assert limits in " ".join(event["notes"])


def test_no_message_names_an_option_of_the_command_line(lab, small, cytospin):
    with pytest.raises(slidemeter.ScaleError) as refusal:
        slidemeter.score(small, mpp=5)
    lab.scored(None, reason=str(refusal.value))
    lab.scored(slidemeter.score(small, mpp=0.3).document, "A-2")
    for path in (small, cytospin[0]):
        document = slidemeter.score(path, "stils").document
        lab.sign(lab.scored(document, path.name), "final", document)
    assert not any(b"--" in oru(lab.next_report()) for _ in range(4))
