"""Cookies, hosts, origins and roles."""

import ssl
from http.client import HTTPSConnection

from support.inputs import run
from support.laboratory import pyramid
from support.review_api import Api, Reviewed
from support.servers import Server, write_certificates


def signed_in(server, token):
    """The headers of a browser that has signed in, and the cookie as it was set."""
    origin = {"Origin": f"http://{server.http}"}
    cookie = (
        Api(server).call("POST", "/api/session", {"token": token}, origin).headers["Set-Cookie"]
    )
    return origin | {"Cookie": str(cookie).split(";")[0]}, cookie


def test_all_but_the_empty_page_needs_a_token(api, crop):
    job = api.scored(crop())
    parts = "", "/review", "/result", "/report", "/overlay", "/cells/1.jpg", "/tiles/0/0/0/0.jpg"
    for path in ("/api/jobs", "/api/deliveries", *(f"/api/jobs/{job.id}{part}" for part in parts)):
        assert api.call("GET", path, headers={}).status == 401, path
    page = api.call("GET", "/", headers={})
    assert page.status == 200
    policy = page.headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy
    assert "unsafe" not in policy
    assert api.call("GET", "/static/../desk.py", headers={}).status in (403, 404)
    assert (
        "sandbox"
        in api.call("GET", f"/api/jobs/{job.id}/report").headers["Content-Security-Policy"]
    )


def test_a_session_ends_with_signing_out_or_its_token(server, api):
    token = server.add_token("leaver", "reviewer")
    first, cookie = signed_in(server, token)
    assert "HttpOnly" in cookie
    assert "SameSite=Strict" in cookie
    assert token not in cookie
    assert api.call("GET", "/api/session", headers=first).json["name"] == "leaver"
    second, _ = signed_in(server, token)
    api.call("DELETE", "/api/session", headers=first)
    assert [api.call("GET", "/api/jobs", headers=h).status for h in (first, second)] == [401, 200]
    assert run("token", "revoke", "leaver", "--data", server.data) == 0
    assert api.call("GET", "/api/jobs", headers=second).status == 401
    assert signed_in(server, "wrong")[1] is None


def test_other_hosts_and_origins_are_refused(server, api, crop):
    job, (browser, _) = api.scored(crop()), signed_in(server, server.token)
    for host, status in {
        "other.test": 403,
        "Pathology.test:80": 200,
        "localhost": 200,
        "[": 403,
    }.items():
        assert api.call("GET", "/api/jobs", headers=api.headers | {"Host": host}).status == status
    path, change = f"/api/jobs/{job.id}/revisions", {"action": "sign_off", "base": 0}
    for origin in (
        {"Origin": "http://other.test"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {},
    ):
        assert api.call("POST", path, change, {"Cookie": browser["Cookie"], **origin}).status == 403
    assert api.call("POST", path, change, browser).status == 200


def test_a_scanner_sees_only_its_own_jobs_and_changes_none(server, api, crop):
    scanner = Api(server, server.add_token("scanner-9", "scanner"))
    own, other = scanner.scored(crop()), api.scored(crop())
    assert [row["id"] for row in scanner.get("jobs")["jobs"]] == [own.id]
    assert scanner.call("GET", f"/api/jobs/{other.id}/tiles/0/0/0/0.jpg").status == 404
    assert own.attempt("sign_off").status == 403
    assert scanner.call("GET", "/api/deliveries").status == 403
    assert scanner.call("POST", f"/api/jobs/{own.id}/accession", {"accession": "A"}).status == 403
    assert Reviewed(api, own.id).attempt("sign_off").status == 200


def test_the_cookie_is_secure_under_tls(tmp_path):
    write_certificates(tmp_path)
    with Server(tmp_path, tls_cert="server.pem", tls_key="server.key") as server:
        context = ssl.create_default_context(cafile=tmp_path / "ca.pem")
        connection = HTTPSConnection(server.http, context=context)
        body, origin = f'{{"token": "{server.token}"}}', {"Origin": f"https://{server.http}"}
        connection.request("POST", "/api/session", body, origin)
        assert "Secure" in connection.getresponse().headers["Set-Cookie"]


def test_wrong_requests_name_their_cause(api, crop):
    job = f"/api/jobs/{api.scored(crop()).id}"
    for method, path, body, status in [
        ("GET", f"{job}/tiles/0/0/9/0.jpg", None, 404),
        ("GET", f"{job}/tiles/0/15/0/0.jpg", None, 404),
        ("GET", f"{job}/tiles/0/99/0/0.jpg", None, 404),
        ("GET", f"{job}/cells/0.jpg", None, 404),
        ("GET", f"{job}/overlay?left=nan&top=0&right=1&bottom=1", None, 400),
        ("GET", f"{job}/gallery/grade-4", None, 400),
        ("GET", f"{job}/result?revision=7", None, 404),
        ("POST", f"{job}/revisions", b"[", 400),
        ("POST", "/api/jobs", {"options": {"assay": "other"}}, 400),
        ("POST", "/api/jobs", {"option": 1}, 400),
        ("POST", "/api/uploads", {"idempotency_key": "k", "files": [{"path": "../a"}]}, 400),
    ]:
        answer = api.call(method, path, body)
        assert (answer.status, bool(answer.json["error"])) == (status, True), path


def test_two_dicom_slides_cannot_share_one_upload(api, data):
    files = {
        f"both/{n}.dcm": data / f"slides/dicom/{n}/image.dcm"
        for n in ("camelyon-jpeg", "sparse-blank")
    }
    assert "2 slides" in api.upload(files).json["error"]


def test_a_dicom_slide_goes_by_its_headers_accession(api, drawn, tmp_path):
    (level,) = pyramid(drawn.rgb[:256, :256], steps=[1])
    level.save_as(tmp_path / "a.dcm", enforce_file_format=True)
    files = {"slide/a.dcm": tmp_path / "a.dcm"}
    assert "S27-1" in api.upload(files, options={"accession": "S27-2"}).json["error"]
    assert api.get(f"jobs/{api.upload(files).json['id']}")["accession"] == "S27-1"
