"""The receiver over real associations. Jobs are ended by hand."""

import copy
import logging
import socket
import ssl
import tempfile
from contextlib import contextmanager, suppress

import imagecodecs
import pytest
from pydicom import dcmread, encaps, uid
from pynetdicom import AE, evt

from slidemeter.errors import InputError
from slidemeter.jobs.dicom_header import read_instance
from slidemeter.jobs.intake import Intake
from slidemeter.jobs.limits import Limits
from slidemeter.jobs.refusal import RefusalError
from slidemeter.jobs.request import ScoringConfig
from slidemeter.jobs.series import SeriesAssembler
from slidemeter.jobs.tokens import Tokens
from slidemeter.jobs.uploads import Uploads
from slidemeter.lis.destinations import Hl7Destination
from slidemeter.lis.oru import oru_message
from slidemeter.results.record import Record
from slidemeter.service.dicom.receiver import Receiver
from slidemeter.service.dicom.settings import DicomSettings
from slidemeter.slides import open_slide
from support.laboratory import associate, in_background, observations, pyramid, store, validated
from support.servers import until, write_certificates

STORED, FULL, BAD = 0, 0xA700, 0xC000
NEVER_QUIET = {"quiet_s": 3600}


@pytest.fixture
def receiving(lab, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", tempfile.tempdir)

    @contextmanager
    def start(limits=(), tls=None, **given):
        given = {"listen": "127.0.0.1:0", "callers": ["SCANNER"], "quiet_s": 0.05} | given
        settings = DicomSettings(**given)
        limits = Limits(**{"min_free_disk_gb": 0, **dict(limits)})
        intake = Intake(lab.store, ScoringConfig(), limits, lab.metrics, lambda: None)
        assembler = SeriesAssembler(lab.database, lab.store, intake, limits, lambda job: None)
        receiver = Receiver(settings, assembler, lab.folder / "incoming", limits, lab.metrics)
        with in_background(receiver.listening(tls)) as address:
            yield address.port

    return start


@pytest.fixture
def levels(drawn):
    return pyramid(drawn.rgb[:512, :512], steps=(1, 2, 4), PatientID="P-1")


def jobs(lab, count):
    """Oldest first, once there are that many and none is being gathered."""
    until(lambda: len(lab.store.page(99, 99)) >= count and not lab.store.count("uploading"), 30)
    found = lab.store.page(99, 99)
    assert len(found) == count
    return found[::-1]


def widths(lab, job):
    files = (lab.store.folder(job) / "input").rglob("*.dcm")
    return sorted(dcmread(file).TotalPixelMatrixColumns for file in files)


def changed(instance, **tags):
    instance = copy.deepcopy(instance)
    instance.update(tags)
    return instance


def break_off(port, instance):
    """The connection dies some way into the pixels."""

    def hang_up(event):
        sent.append(len(event.data))
        if sum(sent) > 100_000:
            with suppress(OSError):
                event.assoc.dul.socket.socket.shutdown(socket.SHUT_RDWR)

    sent, association = [], associate(port)
    for item in association.acceptor.user_information:
        if hasattr(item, "maximum_length_received"):
            item.maximum_length_received = 16384
    association.bind(evt.EVT_DATA_SENT, hang_up)
    assert "Status" not in association.send_c_store(instance)


def test_slides_are_told_apart_and_labels_are_not_kept(receiving, lab, levels, drawn):
    label = changed(
        levels[2], ImageType=["ORIGINAL", "PRIMARY", "LABEL", "NONE"], SOPInstanceUID="1.2.3"
    )
    other = pyramid(drawn.rgb[:256, :256], [1], AccessionNumber="?", ContainerIdentifier="")
    with receiving() as port:
        assert store(port, *levels, label, levels[0], *other) == [STORED] * 6
        first, second = jobs(lab, 2)
    request = first.request
    assert (request.accession, request.slide_id, request.patient_id) == ("S27-1", "S27-1-A1", "P-1")
    assert (widths(lab, first), widths(lab, second)) == ([128, 256, 512], [256])
    assert second.request.accession == ""
    assert len([*lab.folder.rglob("*.dcm")]) == 4
    assert [token.name for token in Tokens(lab.database).listed()] == ["first"]


def test_one_slide_survives_associations_restarts_and_expiry(receiving, lab, levels):
    for level in levels:
        with receiving(**NEVER_QUIET) as port:
            assert store(port, level) == [STORED]
        assert Uploads(lab.store, Limits(upload_expiry_hours=1e-9)).expire() == 0
    with receiving():
        assert widths(lab, *jobs(lab, 1)) == [128, 256, 512]


def test_a_slide_waits_for_its_open_association(receiving, lab, levels, drawn):
    with receiving() as port:
        (slow := associate(port)).send_c_store(levels[1])
        store(port, *pyramid(drawn.rgb[:256, :256], [1], AccessionNumber="later"))
        until(lambda: lab.store.count("queued"))
        slow.send_c_store(levels[0])
        slow.release()
        assert [widths(lab, job) for job in jobs(lab, 2)] == [[256], [256, 512]]


def test_a_caller_that_stalls_within_a_pdu_is_let_go(receiving, lab, levels, monkeypatch):
    monkeypatch.setattr("slidemeter.service.dicom.receiver.SILENCE_S", 1.5)
    with receiving() as port:
        (stalled := associate(port)).send_c_store(levels[0])
        stalled.dul.socket.socket.sendall(b"\x04\x00\x00\x00\x10\x00half")
        assert widths(lab, *jobs(lab, 1)) == [512]


def test_echoes_do_not_keep_a_slide_waiting(receiving, lab, levels, monkeypatch):
    monkeypatch.setattr("slidemeter.service.dicom.receiver.SILENCE_S", 1.5)
    with receiving() as port:
        (kept := associate(port)).send_c_store(levels[0])
        assert until(lambda: kept.send_c_echo() and lab.store.count("queued"), 30) == 1
        kept.release()


def test_a_repeat_or_a_late_coarser_level_changes_nothing(receiving, lab, levels, document):
    with receiving() as port:
        store(port, levels[0])
        jobs(lab, 1)
        job = lab.finish(document)
        assert store(port, changed(levels[0], StationName="archive"), levels[1]) == [STORED] * 2
        other = changed(levels[0], SOPInstanceUID="1.2.3", PixelData=levels[0].PixelData[::-1])
        assert store(port, other) == [0xC000]
        assert jobs(lab, 1) == [job]
    assert widths(lab, job) == [512]
    assert len([*lab.store.folder(job).rglob("*.dcm")]) == 2


def test_a_late_finer_level_withdraws_a_signed_score_first(receiving, lab, levels, document):
    with receiving() as port:
        store(port, levels[1])
        jobs(lab, 1)
        lab.sign(coarse := lab.finish(document), "final", document)
        lab.next_report(), lab.next_report()
        lab.sign(coarse, "corrected", document)
        store(port, levels[2], levels[0])
        assert lab.store.get(coarse.id).superseded_by
        coarse, fine = jobs(lab, 2)
    assert (coarse.superseded_by, widths(lab, fine)) == (fine.id, [128, 256, 512])
    with pytest.raises(RefusalError, match="supersedes"):
        lab.sign(coarse, "corrected", document)
    assert lab.states(coarse)[2:] == [("corrected", "dismissed"), ("withdrawn", "waiting")]

    lab.finish(document)
    lab.outbox.settle(withdrawal := lab.outbox.claim("hl7"), "waiting", "down", wait_s=3600)
    assert lab.outbox.claim("hl7") is None
    lab.outbox.resend(withdrawal.id)
    profile = Hl7Destination(address="127.0.0.1:2575").open_channel().profile
    message = validated(oru_message(lab.next_report(), profile))
    assert (message["OBR.F3"], message["OBR.F25"]) == (coarse.id, "X")
    assert {(v, status) for v, unit, status in observations(message).values() if unit} == {
        ("", "W")
    }
    assert lab.next_report().job.id == fine.id


@pytest.mark.parametrize("has_ended", [False, True])
def test_a_coarser_score_that_has_not_left_never_does(receiving, lab, levels, document, has_ended):
    with receiving() as port:
        store(port, levels[1])
        jobs(lab, 1)
        running = lab.store.claim(None)
        if has_ended:
            lab.store.settle(running, "done", Record.from_json(document))
        store(port, levels[0])
        assert not lab.store.settle(running, "done", Record.from_json(document))
    assert lab.states() == [("preliminary", "dismissed")] * has_ended


@pytest.mark.parametrize("is_scored_first", [False, True])
def test_a_finest_level_that_broke_off_leaves_no_score(
    receiving, lab, levels, document, is_scored_first
):
    with receiving() as port:
        if is_scored_first:
            store(port, levels[1])
            jobs(lab, 1)
            lab.finish(document)
        break_off(port, levels[0])
        until(lambda: lab.database.read("SELECT * FROM dicom_gaps"), 30)
        if not is_scored_first:
            store(port, levels[1])
        *earlier, failed = jobs(lab, 1 + is_scored_first)
        assert all(job.superseded_by == failed.id for job in earlier)
        assert (failed.state, lab.states(failed)) == ("failed", [("no score", "waiting")])
        assert "finest level did not arrive" in failed.reason
        assert not [*(lab.folder / "incoming").iterdir()]
        store(port, levels[0])
        whole = jobs(lab, 2 + is_scored_first)[-1]
    assert (whole.state, widths(lab, whole)) == ("queued", [256, 512])


def test_a_level_cut_off_by_a_crash_is_missed_at_the_next_start(receiving, lab, levels):
    with receiving(**NEVER_QUIET) as port:
        store(port, levels[1])
    levels[0].save_as(spooled := lab.folder / "incoming/tmp.dcm", enforce_file_format=True)
    spooled.write_bytes(spooled.read_bytes()[:9000])
    with receiving():
        assert jobs(lab, 1)[0].state == "failed"
    assert not spooled.exists()


@pytest.mark.parametrize("total", [2, None])
def test_half_a_concatenation_is_not_scored(receiving, lab, levels, total):
    pixels, shared = levels[0].PixelData, {"ConcatenationUID": "1.2.3", "NumberOfFrames": 8}
    first, second = (
        changed(
            levels[0],
            SOPInstanceUID=uid.generate_uid(),
            InConcatenationNumber=n + 1,
            InConcatenationTotalNumber=total,
            PixelData=pixels[n * len(pixels) // 2 :][: len(pixels) // 2],
            **shared,
        )
        for n in range(2)
    )
    with receiving() as port:
        store(port, first)
        jobs(lab, 1)
        store(port, second)
        assert [job.state for job in jobs(lab, 2)] == ["failed", "queued"]


def test_the_called_title_chooses_the_assay(receiving, lab, levels):
    with receiving(assays={"NUCLEI": "morphometry", "TILS": "stils"}) as port:
        for title in ("NUCLEI", "TILS"):
            store(port, levels[0], called=title)
        found = {(job.request.assay, job.superseded_by) for job in jobs(lab, 2)}
    assert found == {("morphometry", None), ("stils", None)}


def test_only_listed_callers_are_let_in(receiving, lab):
    with receiving(caller_addresses=["127.0.0.1"]) as port:
        assert associate(port, caller="OTHER").is_rejected
        assert associate(port, called="OTHER").is_rejected
        allowed = associate(port)
        assert allowed.send_c_echo().Status == 0
        allowed.release()
    with receiving(caller_addresses=["127.0.1.0/24"]) as port:
        assert associate(port).is_rejected
    assert lab.metrics.registry.get_sample_value("slidemeter_dicom_rejections_total") == 3


def test_tls_is_not_held_up_by_a_silent_caller(receiving, levels, tmp_path):
    write_certificates(tmp_path)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "server.pem", tmp_path / "server.key")
    trusting = ssl.create_default_context(cafile=tmp_path / "ca.pem"), "127.0.0.1"
    with receiving(tls=context) as port, socket.create_connection(("127.0.0.1", port)):
        assert store(port, levels[0], tls_args=trusting) == [STORED]
        assert not associate(port).is_established


def test_an_instance_that_contradicts_its_slide_is_refused(receiving, lab, levels, caplog):
    caplog.set_level(logging.INFO, "slidemeter")
    other_pixels = changed(levels[0], PixelData=levels[0].PixelData[::-1])
    headless = changed(levels[1], SeriesInstanceUID="")
    with receiving() as port:
        sent = levels[0], changed(levels[1], AccessionNumber="S27-2"), other_pixels, headless
        assert store(port, *sent) == [STORED, BAD, BAD, BAD]
        assert widths(lab, *jobs(lab, 1)) == [512]
    assert "another accession number" in caplog.text
    assert "S27" not in caplog.text


def test_a_repeat_can_bring_the_missing_accession(receiving, lab, levels, document):
    with receiving() as port:
        store(port, changed(levels[0], AccessionNumber=""))
        jobs(lab, 1)
        lab.finish(document)
        store(port, levels[0])
    assert lab.next_report().accession == "S27-1"


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_no_header_becomes_a_path(receiving, lab, levels):
    tags = dict.fromkeys(("SeriesInstanceUID", "SOPInstanceUID", "ContainerIdentifier"), "../../a")
    with receiving() as port:
        assert store(port, changed(levels[0], **tags)) == [STORED]
        (job,) = jobs(lab, 1)
    (file,) = lab.folder.parent.rglob("*.dcm")
    assert file == lab.store.folder(job) / "input" / job.request.inputs[0]


def test_limits_refuse_and_leave_nothing_behind(receiving, lab, levels, drawn):
    with receiving({"min_free_disk_gb": 1e9}) as port:
        assert store(port, levels[2]) == [FULL]
    with receiving({"max_upload_gb": 0.0005}) as port:
        assert store(port, *pyramid(drawn.rgb, [1])) == [None]
        assert store(port, levels[1], levels[0]) == [STORED, FULL]
        assert jobs(lab, 1)[0].state == "failed"
        until(lambda: not [*(lab.folder / "incoming").iterdir()], 30)


def test_only_a_transfer_syntax_that_is_read_is_negotiated(receiving, caplog):
    def agreed(port, *offered):
        scanner = AE("SCANNER")
        scanner.add_requested_context(uid.VLWholeSlideMicroscopyImageStorage, offered)
        association = scanner.associate("127.0.0.1", port, ae_title="SLIDEMETER")
        association.release()
        return [each.transfer_syntax[0] for each in association.accepted_contexts]

    jpeg_xl = "1.2.840.10008.1.2.4.112"
    unread = uid.JPEGLSLossless, uid.HTJ2K, jpeg_xl, uid.RLELossless, uid.ImplicitVRLittleEndian
    with receiving() as port:
        assert agreed(port, *unread, uid.JPEGBaseline8Bit, uid.JPEG2000) == [uid.JPEGBaseline8Bit]
        assert agreed(port, *unread) == []
    assert "nothing readable: 'JPEG-LS" in caplog.text


def test_a_header_is_accepted_exactly_if_the_readers_take_it(drawn, tmp_path):
    rgb, file = drawn.rgb[:128, :128].copy(), tmp_path / "level.dcm"
    jpeg_2000 = imagecodecs.jpeg2k_encode(rgb, codecformat="j2k")
    streams = {
        uid.ExplicitVRLittleEndian: None,
        uid.JPEGBaseline8Bit: imagecodecs.jpeg8_encode(rgb),
        uid.JPEG2000Lossless: jpeg_2000,
        uid.JPEG2000: jpeg_2000,
        uid.JPEGLSLossless: imagecodecs.jpegls_encode(rgb),
    }
    spaces = "RGB", "YBR_FULL", "YBR_FULL_422", "YBR_ICT", "YBR_RCT"
    variants = [{"PhotometricInterpretation": space} for space in spaces]
    variants += [{"TotalPixelMatrixFocalPlanes": count} for count in (1, 2)]
    variants += [{"NumberOfOpticalPaths": 2}, {"PlanarConfiguration": 1}, {"BitsStored": 7}]
    for syntax, stream in streams.items():
        for tags in variants:
            (level,) = pyramid(rgb, [1], **tags)
            level.file_meta.TransferSyntaxUID = syntax
            if syntax == uid.JPEGBaseline8Bit and level.PhotometricInterpretation == "RGB":
                as_rgb = imagecodecs.jpeg8_encode(rgb, colorspace="RGB", outcolorspace="RGB")
                level.PixelData = encaps.encapsulate([as_rgb])
            elif stream:
                level.PixelData = encaps.encapsulate([stream])
            level.save_as(file, enforce_file_format=True)
            is_read = False
            with suppress(InputError):
                is_read = bool(open_slide(file).levels)
            assert (read_instance(file).fault is None) == is_read, (syntax.name, tags)


def test_several_focal_planes_are_refused(receiving, lab, levels, drawn):
    stack = changed(levels[0], TotalPixelMatrixFocalPlanes=2, PixelData=levels[0].PixelData * 2)
    (plane,) = pyramid(drawn.rgb[:256, :256], [1], AccessionNumber="S27-2")
    other_plane = changed(plane, SOPInstanceUID="1.2.3", PixelData=plane.PixelData[::-1])
    with receiving() as port:
        answer = (association := associate(port)).send_c_store(stack)
        association.release()
        assert (answer.Status, "focal planes" in answer.ErrorComment) == (BAD, True)
        assert store(port, levels[1], plane, other_plane) == [STORED, STORED, BAD]
        coarse, single = jobs(lab, 2)
    assert (coarse.state, widths(lab, single)) == ("failed", [256])
