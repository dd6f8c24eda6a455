"""The page in a real Chromium."""

import base64
import re
import shutil

import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright

from support.review_api import Api, Reviewed
from support.servers import until

pytestmark = pytest.mark.integration
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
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
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs Chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture
def page(browser, server):
    """Signed in. Any script error, breach of the policy or outside request fails the test."""
    page, faults = browser.new_page(viewport={"width": 1440, "height": 900}), []
    own = f"http://{server.http}/", "data:"
    page.on("pageerror", faults.append)
    page.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))
    page.on("request", lambda asked: asked.url.startswith(own) or faults.append(asked.url))
    page.goto(own[0])
    page.get_by_label("Token").fill(server.token)
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name="Worklist")).to_be_visible()
    yield page
    page.close()
    assert faults == []


def open_job(page, job):
    page.goto(f"http://{job.api.server.http}/#/jobs/{job.id}")
    expect(page.locator(".viewer")).to_have_attribute("aria-busy", "false")


def value(page, label):
    return page.locator("aside .headline div").filter(has_text=label).locator("dd")


def expect_count(page, count, label="Nuclei"):
    expect(value(page, label)).to_have_text(re.compile(f"^{count:,}( was|$)"))


def on_screen(page, x, y, size):
    """Of a point of an image that is shown whole."""
    box = page.locator(".viewer").bounding_box()
    zoom = min(box["width"] / size[0], box["height"] / size[1])
    centre = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    return centre[0] + (x - size[0] / 2) * zoom, centre[1] + (y - size[1] / 2) * zoom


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


def test_a_dicom_folder_is_one_slide(page, data):
    page.locator("input[webkitdirectory]").set_input_files(data / "slides/derived/dicom-full")
    expect(page.get_by_role("heading", name="Score 1 slide")).to_be_visible()
    page.get_by_role("button", name="Upload").click()
    page.get_by_role("link", name="dicom-full").click()
    expect(value(page, "Nuclei")).to_have_text(re.compile(r"\d"))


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

    for tool, (left, top, right, bottom) in {
        "Select many": (200, 200, 700, 700),
        "Include": (100, 100, 1500, 900),
    }.items():
        page.get_by_role("button", name=tool).click()
        page.mouse.move(*on_screen(page, left, top, size))
        page.mouse.down()
        for corner in ((right, top), (right, bottom), (left, bottom)):
            page.mouse.move(*on_screen(page, *corner, size), steps=4)
        page.mouse.up()
        page.keyboard.press("r")
    expect(page.locator(".scope")).to_contain_text("marked regions")
    rejected = nuclei.x.between(200, 700) & nuclei.y.between(200, 700)
    kept = nuclei.x.between(100, 1500) & nuclei.y.between(100, 900) & ~rejected
    assert job.result["scores"]["count"] == pytest.approx(kept.sum(), abs=6)


def test_a_review_needs_no_mouse(page, api, cytospin):
    job = api.scored(cytospin[0], assay="hemosiderin")
    before = job.result["scores"]
    open_job(page, job)
    expect(page.get_by_role("option").first).to_be_visible()
    for key in ("g", "ArrowRight", "Shift+ArrowRight", "2"):
        page.keyboard.press(key)
    expect(value(page, "THS")).to_contain_text("was")
    assert job.result["scores"]["ths"] == pytest.approx(before["ths"] - 400 / before["count"])
    page.keyboard.press("3")  # corrects the same cells
    until(lambda: job.get("")["revision"] == 2)
    assert job.result["scores"]["ths"] == pytest.approx(before["ths"] - 200 / before["count"])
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

    for _ in ("the page's button", "the dialog's"):
        until(
            lambda: (
                page.keyboard.press("Tab")
                or page.locator(":focus").all_inner_texts() == ["Sign off"]
            ),
            20,
        )
        page.keyboard.press("Enter")
    expect(page.get_by_text("Signed off by first")).to_be_visible()
    expect(page.get_by_role("button", name="Exclude")).to_be_disabled()


def test_nobody_signs_what_another_has_changed_meanwhile(page, server, api, crop):
    job = api.scored(crop())
    open_job(page, job)
    page.get_by_role("button", name="Sign off").click()
    Reviewed(Api(server, server.add_token("second", "reviewer")), job.id).change("reject", ids=[9])
    expect(page.locator("#message")).to_contain_text("second has changed this result")
    page.get_by_role("dialog").get_by_role("button", name="Sign off").click()
    expect(page.get_by_role("dialog")).to_contain_text("look at the result again")
    assert job.get("")["signed_by"] is None
