from support.laboratory import (
    Lis,
    associate,
    in_background,
    observations,
    pyramid,
    store,
    validated,
)
from support.servers import Server, code_of, free_port, until


def test_with_the_lis_down_and_the_server_killed_every_result_arrives(tmp_path, crop, drawn):
    lis, port, (fine, coarse) = Lis(), free_port(), pyramid(drawn.rgb[:512, :512])
    dicom = {"listen": f"127.0.0.1:{port}", "callers": ["SCANNER"], "quiet_s": 0.2}
    (empty := tmp_path / "secret-name.svs").write_bytes(b"no slide")
    with Server(tmp_path / "server", destinations=[lis.destination], dicom=dicom) as server:
        client = server.client()
        good = client.submit(crop(), accession="GOOD-1").job_id
        client.submit(empty, accession="BAD-1")
        until(lambda: server.metric("slidemeter_deliveries", state="waiting") == 2)
        count = client.result(good)["scores"]["count"]
        assert code_of(client.delete, good) == "FAILED_PRECONDITION"
        lis.answer = lambda message: []
        with in_background(lis):
            # It dies with a message taken but not acknowledged, and a slide not yet queued.
            until(lambda: lis.messages)
            (association := associate(port)).send_c_store(fine)
            server.kill()
            association.abort()
            lis.answer = lambda message: [message.create_ack()]
            server.start()
            assert store(port, coarse) == [0]
            until(lambda: server.metric("slidemeter_delivery_attempts_total", state="sent") == 3)
        server.client().delete(good)
        server.process.terminate()
        assert server.process.wait() == 0

    arrived = sorted({*lis.seen("OBR.F2", "OBR.F25", "MSH.F10")})
    assert [each[:2] for each in arrived] == [("BAD-1", "X"), ("GOOD-1", "P"), ("S27-1", "P")]
    assert (len(lis.messages), len({*map(str, lis.messages)})) == (4, 3)
    found = observations(validated(next(m for m in lis.messages if m["OBR.F2"] == "GOOD-1")))
    assert found["morphometry.all_tissue.count"][0] == str(count)
    assert found["morphometry.review_link"][0] == f"http://{server.http}/#/jobs/{good}"
    assert not any(word in server.log.read_text() for word in ("GOOD", "S27", "secret-name"))
