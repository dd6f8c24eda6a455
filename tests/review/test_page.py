"""The page in real Chromium and Firefox."""

import base64
import re
import zipfile
from contextlib import suppress

import pandas as pd
import psutil
import pytest
from PIL import Image
from playwright.sync_api import expect

from support.browsers import (
    chromium_only,
    confirm,
    core,
    downloaded,
    drag,
    on_screen,
    press,
    sign_in,
    signed_in,
)
from support.inputs import rectangle, write_features
from support.laboratory import Lis, in_background, pyramid
from support.review_api import Api, Reviewed, corners
from support.servers import Server, until

DROP = """async ([name, encoded]) => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([Uint8Array.from(atob(encoded), (c) => c.charCodeAt())], name));
    const event = new DragEvent("drop", { dataTransfer, bubbles: true });
    document.querySelector(".drop").dispatchEvent(event);
}"""
OUTLINE_PIXELS = """() => {
    const canvas = document.querySelector(".viewer > canvas");
    const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    return data.filter((alpha, i) => i % 4 === 3 && alpha > 0).length;
}"""


@pytest.fixture(scope="module")
def server(browser, tmp_path_factory):
    """One for each browser, as the tests look for their own jobs by name."""
    with Server(tmp_path_factory.mktemp("server")) as running:
        yield running


@pytest.fixture
def size():
    return {"width": 1280, "height": 800}


@pytest.fixture
def page(browser, server, size):
    with signed_in(browser.new_context(viewport=size), server) as page:
        yield page


def open_job(page, job):
    page.goto(f"http://{job.api.server.http}/#/jobs/{job.id}")
    expect(page.locator(".viewer")).to_have_attribute("aria-busy", "false")


def value(page, label):
    return page.locator("aside .headline div").filter(has_text=label).locator("dd")


def expect_count(page, count, label="Nuclei"):
    expect(value(page, label)).to_have_text(re.compile(f"^{count:,}( was|$)"))


def test_a_dropped_slide_is_scored_found_and_stays_text(page, crop):
    name = "<img src=x onerror=alert(1)>"
    page.evaluate(DROP, [f"{name}.tif", base64.b64encode(crop().read_bytes()).decode()])
    page.get_by_placeholder("accession number").fill("<b>H27-004</b>")
    page.get_by_role("button", name="Upload").click()
    row = page.get_by_role("row").filter(has_text="<b>H27-004</b>")
    expect(row).to_contain_text("To review")
    expect(row).to_contain_text("not a tumour score")
    page.get_by_role("searchbox").fill("h27-005")
    expect(page.get_by_text("No job matches.")).to_be_visible()
    page.get_by_role("searchbox").fill("h27-004")
    row.get_by_role("link", name=name).click()
    expect(page.get_by_role("heading", name=name)).to_be_visible()


@chromium_only  # Firefox's WebDriver cannot choose a folder
def test_a_dicom_folder_is_one_slide(page, data):
    page.locator("input[webkitdirectory]").set_input_files(data / "slides/derived/dicom-full")
    expect(page.get_by_role("heading", name="Score 1 slide")).to_be_visible()
    page.get_by_role("button", name="Upload").click()
    page.get_by_role("link", name="dicom-full").click()
    expect(value(page, "Nuclei")).to_have_text(re.compile(r"\d"))


@pytest.mark.parametrize("size", [{"width": 1280, "height": 1024}])
@core
def test_the_mouse_picks_and_draws_where_it_points(page, api, slide):
    job, size = api.scored(slide), (2400, 2200)
    nuclei = pd.read_parquet(job.folder / "objects.parquet").query("not on_edge")
    open_job(page, job)
    assert page.evaluate(OUTLINE_PIXELS) > 10 * len(nuclei)
    expect(page.locator(".scale")).to_have_text("100 µm")
    bar_px = page.locator(".scale i").bounding_box()["width"]
    assert bar_px == pytest.approx(
        on_screen(page, 400, 0, size)[0] - on_screen(page, 0, 0, size)[0], abs=1
    )

    target = nuclei.iloc[len(nuclei) // 2]
    page.mouse.click(*on_screen(page, target.x, target.y, size))
    page.get_by_role("button", name="Reject", exact=True).click()
    expect_count(page, len(nuclei) - 1)
    assert [cell["id"] for cell in job.get("/gallery/rejected")["cells"]] == [target.id]

    for lasso in (corners(200, 200, 700, 450), corners(200, 450, 700, 700)):
        press(page, "Select many")
        drag(page, lasso, size)
    page.keyboard.press("r")
    page.get_by_role("button", name="Include").hover()
    page.mouse.down()  # the answer to an edit must not swallow a click
    expect(page.get_by_text(re.compile("objects rejected: \\d\\d"))).to_be_visible()
    page.mouse.up()
    drag(page, corners(100, 180, 1500, 900), size)
    expect(page.locator(".scope")).to_contain_text("marked regions")
    rejected = nuclei.x.between(200, 700) & nuclei.y.between(200, 700)
    kept = nuclei.x.between(100, 1500) & nuclei.y.between(180, 900) & ~rejected
    kept &= nuclei.get("class", "tumour") == "tumour"
    assert job.result["scores"]["count"] == pytest.approx(kept.sum(), abs=6)

    largest = nuclei.loc[nuclei[kept].area_um2.idxmax()]
    page.mouse.click(*on_screen(page, largest.x, largest.y, size))
    press(page, "Redraw")
    drag(page, corners(largest.x - 50, largest.y - 50, largest.x + 50, largest.y + 50), size)
    expect(page.get_by_role("option").first).to_have_text(re.compile(r"[56]\d\d\.\d µm²"))


@core
def test_a_review_needs_no_mouse(page, api, cytospin):
    job = api.scored(cytospin[0], assay="hemosiderin")
    before = job.result["scores"]
    open_job(page, job)
    expect(page.get_by_role("option").first).to_be_visible()
    listed = [cell["id"] for cell in job.get("/gallery/grade-4")["cells"]]
    for key in ("g", "Shift+ArrowRight", "2", "3", "3"):  # each digit moves on to the next cell
        page.keyboard.press(key)
    until(lambda: job.get("")["revision"] == 3)
    assert job.result["scores"]["ths"] == pytest.approx(before["ths"] - 600 / before["count"])
    assert job.get("/gallery/grade-4")["cells"][0]["id"] == listed[4]
    expect(page.locator(".cell:focus[aria-selected=true]")).to_have_attribute(
        "data-key", str(listed[4])
    )
    expect(page.get_by_role("option").first).to_have_attribute("data-key", str(listed[4]))
    page.get_by_role("option").nth(3).click(modifiers=["Shift"])
    expect(page.get_by_text("4 selected")).to_be_visible()
    for key in ("Escape", "r", "g", "r"):
        page.keyboard.press(key)
    expect_count(page, before["count"] - 1, "Macrophages")
    page.keyboard.press("u")
    expect_count(page, before["count"], "Macrophages")

    page.keyboard.press("x")
    for key in ("ArrowRight", "ArrowDown", "ArrowLeft"):
        page.keyboard.press("Space")
        page.keyboard.press(key)
        expect(page.locator(".viewer")).to_have_attribute("aria-busy", "false")
        page.wait_for_timeout(600)
    page.keyboard.press("Enter")
    expect(page.get_by_text("excluded").first).to_be_visible()

    for dialogs in (1, 0):  # the page's button, and then the dialog's
        until(
            lambda: (
                page.keyboard.press("Tab")
                or page.locator(":focus").all_inner_texts() == ["Sign off"]
            ),
            20,
        )
        page.keyboard.press("Enter")
        expect(page.get_by_role("dialog")).to_have_count(dialogs)
    expect(page.get_by_text("Signed off by first")).to_be_visible()
    expect(page.get_by_role("button", name="Exclude")).to_be_disabled()


def test_nobody_signs_what_another_has_changed_meanwhile(page, server, api, crop):
    job = api.scored(crop())
    open_job(page, job)
    page.get_by_role("button", name="Sign off").click()
    expect(page.get_by_role("dialog")).to_be_visible()
    Reviewed(Api(server, server.add_token("second", "reviewer")), job.id).change("reject", ids=[9])
    expect(page.locator("#message")).to_contain_text("second has changed this result")
    page.get_by_role("dialog").get_by_role("button", name="Sign off").click()
    expect(page.get_by_role("dialog")).to_contain_text("look at the result again")
    assert job.get("")["signed_by"] is None


@pytest.mark.parametrize("size", [{"width": 1024, "height": 768}])
@core
def test_a_refused_outline_is_kept_and_can_be_mended(page, api, slide, tmp_path):
    roi = write_features(tmp_path / "roi.json", rectangle(100, 100, 1100, 2000))
    job, size = api.scored(slide, regions=roi), (2400, 2200)
    open_job(page, job)
    press(page, "Include")
    for place in corners(1400, 400, 2000, 1400)[:3]:
        page.mouse.click(*on_screen(page, *place, size))
    press(page, "Sign off")
    expect(page.locator("#message")).to_contain_text("outline is still open")
    page.mouse.dblclick(*on_screen(page, 1400, 1400, size))
    expect(page.locator(".unsaved")).to_contain_text("Not saved: the area to include. That lies")

    press(page, "Edit the outline")
    for y in (400, 1400):
        drag(page, [(1400, y), (600, y)], size)
    page.route("**/revisions", lambda route: route.abort(), times=1)
    page.keyboard.press("Enter")
    expect(page.locator(".unsaved")).to_contain_text("The server cannot be reached")
    press(page, "Try again")
    expect(page.get_by_text("Area 1, included")).to_be_visible()
    assert job.result["regions"][0]["area_mm2"] == pytest.approx(500 * 1000 / 16e6, rel=0.04)


def test_a_correction_shows_what_was_signed(page, api, cytospin):
    job = api.scored(cytospin[0], assay="hemosiderin")
    signed = f"THS: {job.change('sign_off')['scores']['ths']:.1f}"
    open_job(page, job)
    press(page, "Reopen to correct")
    page.get_by_label("Reason").fill("the stain is pale")
    confirm(page, "Reopen")
    expect(page.locator(".signed")).to_contain_text(signed)
    press(page, "Own value")
    page.get_by_label("Value", exact=True).fill("62,5")
    page.get_by_label("Reason").fill("counted by eye")
    confirm(page, "Save")
    expect(value(page, "own value")).to_have_text("62.5")
    press(page, "Sign off")
    expect(page.get_by_role("dialog")).to_contain_text(re.compile(f"a correction.*{signed}"))
    press(page.get_by_role("dialog"), "Cancel")
    page.get_by_text("History").click()
    expect(page.locator(".history li").first).to_contain_text(f"62.5, was {signed[5:]}")
    page.get_by_role("button", name="Go back to this").last.click()
    assert job.get("")["revision"] == 3
    confirm(page, "Go back")
    expect(value(page, "own value")).to_have_count(0)


def test_a_batch_keeps_each_files_own_scale(page, api, drawn, crop, tmp_path):
    files = [crop("Q7-1 left thumb.tif"), tmp_path / "Q7-2.jpg", tmp_path / "Q7-2_label.jpg"]
    for path in files[1:]:
        Image.fromarray(drawn.rgb[:448, :448]).save(path)
    (tmp_path / "notes.txt").write_text("no slide")
    page.locator("input[multiple]").set_input_files([*files, tmp_path / "notes.txt"])
    expect(page.get_by_role("dialog")).to_contain_text(re.compile("label or preview.*notes.txt"))
    page.get_by_label("only for files that state none").fill("0.5")
    confirm(page, "Upload")
    until(lambda: [row["state"] for row in api.get("jobs?search=Q7-")["jobs"]] == ["done"] * 2)
    jobs = [Reviewed(api, row["id"]) for row in api.get("jobs?search=Q7-")["jobs"]]
    assert [job.result["slide"]["mpp"] for job in jobs] == [0.5, 0.25]


def test_an_upload_is_refused_early_and_not_forgotten(page, drawn, crop, tmp_path):
    level, *_ = pyramid(drawn.rgb[:256, :256], AccessionNumber="D-1")
    level.save_as(tmp_path / "level.dcm", enforce_file_format=True)
    page.locator("input[multiple]").set_input_files(tmp_path / "level.dcm")
    page.get_by_placeholder("accession number").fill("D-2")
    press(page, "Upload")
    expect(page.get_by_role("dialog")).to_contain_text("header has the accession number D-1")
    press(page.get_by_role("dialog"), "Cancel")

    page.route("**/api/uploads/**", lambda route: None)
    page.locator("input[multiple]").set_input_files(crop("slow.tif"))
    confirm(page, "Upload")
    press(page, "Sign out")
    expect(page.get_by_role("dialog")).to_contain_text("1 upload will be stopped")
    press(page.get_by_role("dialog"), "Cancel")
    page.on("dialog", lambda dialog: dialog.accept())
    page.reload()
    expect(page.locator(".sending")).to_contain_text("slow.tifNot uploaded")


def test_a_tab_never_signs_as_the_user_of_another(page, server, api, crop):
    job = api.scored(crop())
    open_job(page, job)
    press(page, "Sign off")
    other = page.context.new_page()
    other.goto(f"http://{server.http}/")
    press(other, "Sign out")
    sign_in(other, "mistyped")
    expect(other.get_by_role("alert").first).to_contain_text("no such token")
    sign_in(other, server.add_token("third", "reviewer"))
    expect(other.locator("#user")).to_contain_text("third")
    expect(page.locator(".sign-in")).to_contain_text("first is no longer signed in")
    sign_in(page, server.token)
    expect(other.locator(".sign-in")).to_contain_text("First has signed in to this browser")
    expect(page.locator(".viewer")).to_be_visible()
    assert job.get("")["revision"] == 0


def test_what_the_lis_lacks_is_shown_as_owed(browser, tmp_path, crop):
    lis = Lis()
    with (
        Server(tmp_path, destinations=[lis.destination]) as server,
        signed_in(browser.new_context(), server) as page,
    ):
        job = Api(server).scored(crop(), accession="S27-1")
        job.change("sign_off")
        expect(page.get_by_role("row").last).to_contain_text("Not sent, for under a minute")
        open_job(page, job)
        expect(page.get_by_text("Sent to")).to_have_count(0)
        for left in (2, 1):
            expect(page.get_by_role("button", name="Give up")).to_have_count(left)
            page.get_by_role("button", name="Give up").last.click()
            confirm(page, "Give up")
        expect(page.locator(".unsent")).to_contain_text("final, given up by first")
        with in_background(lis):
            press(page, "Send after all")
            expect(page.get_by_text("Sent to")).to_be_visible()
        assert lis.seen("OBR.F25") == [("F",)]


def test_a_renamed_scan_is_shown_and_corrected(page, server, api, crop):
    job = api.scored(crop("H27-200.tif"), accession="H27-200")
    with server.client() as client:
        client.report_renamed(job.id, "", "H27-201", "H27-201")
    expect(page.get_by_role("row").filter(has_text="H27-200")).to_contain_text("Accession conflict")
    open_job(page, job)
    press(page, "Correct to H27-201")
    confirm(page, "Save")
    expect(page.locator(".heading")).to_contain_text("Accession H27-201")
    expect(page.locator("aside")).to_contain_text("first corrected the identifiers")
    assert job.get("")["superseded_by"] == page.url.rsplit("/", 1)[1]


def test_a_job_is_cancelled_scored_again_and_removed(page, server, api, crop):
    workers = server.warm().workers()
    try:
        for each in workers:  # so that the job does not end first
            each.suspend()
        api.upload({"stopped.tif": crop()})
        rows = page.get_by_role("row").filter(has_text="stopped")
        press(rows, "Cancel")
        confirm(page, "Stop scoring")
    finally:
        for each in workers:
            with suppress(psutil.NoSuchProcess):
                each.resume()
    expect(rows).to_contain_text("Cancelled")
    press(rows, "Score again with…")
    page.get_by_role("dialog").get_by_label("Assay").select_option("hemosiderin")
    confirm(page, "Score again")
    expect(rows.first).to_contain_text(re.compile("hemosiderin.*No score"))
    press(rows.filter(has_text="Superseded"), "Remove")
    confirm(page, "Remove")
    expect(rows).to_have_count(1)


@core
def test_a_cell_is_added_and_the_corrections_are_exported(browser, page, api, cytospin):
    job = api.scored(cytospin[0], assay="hemosiderin")
    before = job.result["scores"]["grade_counts"]
    open_job(page, job)
    press(page, "Add")
    page.keyboard.press("3")
    page.mouse.dblclick(*on_screen(page, 1290, 600, (1300, 1200)))
    expect_count(page, sum(before) + 1, "Macrophages")
    assert job.result["scores"]["grade_counts"][3] == before[3] + 1
    press(page, "Export corrected cells")
    assert "index.csv" in zipfile.ZipFile(downloaded(browser)).namelist()
    expect(page.locator(".unsaved")).to_have_count(0)


def test_classes_are_corrected_and_refitted(page, api, crop):
    job = api.scored(crop(side=900))
    open_job(page, job)
    expect(page.get_by_role("button", name="Refit classes")).to_be_disabled()
    page.get_by_role("option").first.click()
    for _ in range(12):
        page.keyboard.press("4")
    expect(page.get_by_role("option").nth(11)).to_contain_text("other")
    expect(page.locator(".cell:focus")).to_be_in_viewport(ratio=0.9)
    before = job.result["class_counts"]
    page.get_by_role("button", name="Refit to").click()
    expect(page.locator("#message")).to_contain_text(re.compile(r"gave [1-9]\d* cells? another"))
    assert job.result["class_counts"] != before
    page.keyboard.press("Control+z")
    expect(page.locator("#message")).to_contain_text("Undone: Refitted")
    assert job.result["class_counts"] == before


def test_the_tissue_map_is_shown_and_painted(page, api, data):
    job = api.scored(data / "stils/bcss/images/view01.jpg", assay="stils", mpp=1.3)
    size = [job.result["slide"][f"{side}_px"] for side in ("width", "height")]
    open_job(page, job)
    expect(page.locator(".legend")).to_contain_text("stroma that was counted")
    press(page, "Tissue map")
    expect(page.locator(".legend")).not_to_contain_text("stroma")
    press(page, "Paint")
    press(page, "other")
    drag(page, corners(100, 100, 300, 400), size)
    expect(page.get_by_text("Area 1, painted as other")).to_be_visible()
    expect(page.locator(".legend")).to_contain_text("stroma that was counted")
    assert job.get("/review")["areas"][0]["box"] == pytest.approx([100, 100, 300, 400], abs=10)
    height = page.locator(".viewer").bounding_box()["height"]
    press(page, "Gallery")
    assert page.locator(".viewer").bounding_box()["height"] > height + 100
