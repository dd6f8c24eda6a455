"""The readers' and the admin's pages, in real browsers."""

import json
import os
import zipfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from playwright.sync_api import expect

from readings.lab import ring
from support.browsers import confirm, core, downloaded, press, signed_in
from support.inputs import rectangle, run, write_features

SEEN = ".viewer:not([inert])"
# The square in the middle of what the viewer shows, at 8 x 8 pixels.
THUMBNAIL = """(source) => {
    const side = Math.min(source.width, source.height);
    const context = new OffscreenCanvas(side, side).getContext("2d");
    context.drawImage(source, (side - source.width) / 2, (side - source.height) / 2);
    const [{ data }, sums] = [context.getImageData(0, 0, side, side), Array(192).fill(0)];
    for (let y = 0; y < side; y += 4) for (let x = 0; x < side; x += 4) for (let c = 0; c < 3; c++)
        sums[3 * (8 * Math.floor(8 * y / side) + Math.floor(8 * x / side)) + c] += data[4 * (y * side + x) + c];
    return sums;
}"""  # noqa: E501


@pytest.fixture
def visit(browser, lab):
    @contextmanager
    def as_user(name=None, study=None, width=1280):
        context = browser.new_context(
            viewport={"width": width, "height": 768}, reduced_motion="reduce"
        )
        who = (lab.token(name), "Your readings") if name else ()
        with signed_in(context, lab.server, *who) as page:
            if not name:
                page.get_by_role("link", name="Reader studies").click()
            if study:
                page.get_by_role("link", name=study.name).click()
            yield page

    return as_user


def look(page, name):
    """Nothing is cut off at the side. SCREENSHOTS names a folder in which to keep the picture."""
    is_cut = "(all) => all.some((each) => each.scrollWidth > each.clientWidth)"
    assert not page.locator("main, aside, .tools").evaluate_all(is_cut), name
    if folder := os.environ.get("SCREENSHOTS"):
        kind, width = page.context.browser.browser_type.name, page.viewport_size["width"]
        # In Firefox, Playwright's screenshot adds a style that the page's policy refuses.
        page.evaluate("document.onsecuritypolicyviolation = (event) => event.stopPropagation(), 0")
        page.screenshot(path=Path(folder, f"{name}-{kind}-{width}.png"))
        page.evaluate("document.onsecuritypolicyviolation = null")


def at_case(page, number):
    expect(page.get_by_role("heading", name=f"Case {number} of")).to_be_visible()
    expect(page.locator(SEEN)).to_have_attribute("data-drawn", "true")


def keys(page, *names):
    for name in names:
        page.keyboard.press(name)


def on_screen(page, places, size):
    """Of points of a frame of `size` that is shown whole."""
    box = page.locator(SEEN).bounding_box()
    zoom = min(box["width"] / size[0], box["height"] / size[1])
    centre = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    return ((np.array(places) - np.divide(size, 2)) * zoom + centre).tolist()


def trace(page, places):
    page.mouse.move(*places[0])
    page.mouse.down()
    for place in places[1:]:
        page.mouse.move(*place)
    page.mouse.up()


def test_the_six_experts_scores_give_their_limit(lab, visit, browser, data, tmp_path, capsys):
    """Each region is known by its picture alone, as the page gives nothing else."""
    folder = data / "stils/htt_feedback"
    index, labels = (pd.read_csv(folder / name) for name in ("index.csv", "labels.csv"))
    sides = index.height
    regions = index.assign(slide=index.id, case=index.id, x=0, y=0, width=sides, height=sides)
    regions.to_csv(tmp_path / "regions.csv")
    experts = labels.reader.unique().tolist()
    study = lab.create(
        "stils", folder / "images", "--regions", tmp_path / "regions.csv", readers=experts
    )
    pictures = (Image.open(folder / f"images/{name}.jpg").convert("RGB") for name in index.id)
    known = [np.ravel(each.resize((8, 8), Image.Resampling.BOX)) for each in pictures]
    types = [
        "intra-tumoral stroma",
        "invasive margin",
        "tumor with no intervening stroma",
        "other regions",
    ]

    for expert in experts:
        own = labels[labels.reader == expert].set_index("id")
        with visit(expert, study) as page:
            for number in range(1, len(index) + 1):
                at_case(page, number)
                seen = page.locator(f"{SEEN} .openseadragon-canvas > canvas").first.evaluate(
                    THUMBNAIL
                )
                row = own.loc[index.id[np.corrcoef([seen, *known])[0, 1:].argmax()]]
                numbers = f"{row.stils:g}\t{row.percent_stroma:g}\t" if row.evaluable else "n"
                typed = f"{numbers}{types.index(row.roi_label.lower()) + 1}"
                keys(page, *("Tab" if key == "\t" else key for key in typed))
                if (expert, number) == (experts[0], 2):
                    look(page, "stils")
                keys(page, "Enter")
            expect(page.get_by_text("18 of 18 answers saved")).to_be_visible()
            press(page, "Hand in")
            confirm(page, "Hand in")
            expect(page.get_by_role("row", name=study.name)).to_contain_text("Finished")

    with visit(study=study) as page:
        press(page, "Close the study")
        confirm(page, "Close the study")
        report = page.frame_locator("iframe")
        expect(report.get_by_role("row", name="all").first).to_contain_text(
            "11.9 [", timeout=120_000
        )
        look(page, "report")
        press(page, "Download the answers")
        zipfile.ZipFile(downloaded(browser)).extractall(tmp_path)
    entered = pd.read_csv(tmp_path / "readings.csv").sort_values(["case", "reader"])
    given = labels.sort_values(["id", "reader"])
    np.testing.assert_array_equal(
        entered[["stils_percent", "stroma_percent"]], given[["stils", "percent_stroma"]]
    )
    assert entered.region_type.str.lower().tolist() == given.roi_label.str.lower().tolist()
    assert (entered.seconds > 0).all()
    capsys.readouterr()
    columns = "--case", "case", "--slide", "slide", "--reader", "reader", "--score", "stils_percent"
    assert run("study", "agreement", tmp_path / "readings.csv", *columns, "--json") == 0
    assert round(json.loads(capsys.readouterr().out)["overall"]["value"], 1) == 11.9


@core
def test_a_number_and_enter_finds_the_next_case_drawn(lab, visit, crop, tmp_path):
    study = lab.create("stils", *(crop(f"{i}.tif", i) for i in range(4)))
    with visit("ann", study, 1024) as page:
        at_case(page, 1)
        expect(page.locator(".viewer[inert]")).to_have_attribute("data-drawn", "true")
        keys(page, "Enter")
        expect(page.get_by_text("sTILs (%) is needed")).to_be_visible()
        keys(page, "5", "0", "0", "Enter")
        expect(page.get_by_text("from 0 to 100")).to_be_visible()

        # With the server out of reach, the next case can only have been there already.
        page.route("**/api/**", lambda route: route.abort())
        keys(page, "7", "Enter")
        at_case(page, 2)
        expect(page.get_by_text("Not saved: the answer to case 1")).to_be_visible()
        look(page, "unsaved")
        page.unroute("**/api/**")
        press(page, "Try again")
        page.locator(SEEN).click()
        keys(page, "2", ",", "5", "Enter")
        expect(page.get_by_text("2 of 4 answers saved")).to_be_visible()

        page.reload()
        at_case(page, 3)
        press(page, "Back")
        at_case(page, 2)
        expect(page.get_by_label("sTILs (%)")).to_have_value("2.5")
        keys(page, "3", "Enter")
        at_case(page, 3)
        keys(page, "n", "Enter")
        at_case(page, 4)
        keys(page, "9", "Enter")
        expect(page.get_by_text("4 of 4 answers saved")).to_be_visible()
        look(page, "end")
    table = study.export(tmp_path / "out").sort_values("position")
    np.testing.assert_array_equal(table.stils_percent, [7, 3, np.nan, 9])
    assert table.amendments.tolist() == [0, 1, 0, 0]


def test_an_answer_goes_only_with_its_own_picture(lab, visit, crop, tmp_path):
    study = lab.create("stils", *(crop(f"{i}.tif", i) for i in range(3)))
    with visit("ann", study) as page:
        at_case(page, 1)
        keys(page, *"1,000", "Enter")
        expect(page.get_by_text("from 0 to 100")).to_be_visible()
        keys(page, "1", "Enter")
        at_case(page, 2)
        expect(page.get_by_text("1 of 3 answers saved")).to_be_visible()
        page.route("**/api/**", lambda route: route.abort())
        press(page, "Back")
        expect(page.get_by_text("cannot be reached")).to_be_visible()
        expect(page.locator(SEEN)).to_have_count(0)
        page.unroute("**/api/**")

        # As when Bo has signed in to this browser since: his first case is another.
        bo = {"Authorization": f"Bearer {lab.token('bo')}"}
        page.route("**/tiles/**", lambda route: route.continue_(headers=bo))
        press(page, "Load again")
        expect(page.get_by_text("A part of the case could not be loaded")).to_be_visible()
        keys(page, "4", "Enter")
        expect(page.get_by_text("not on the screen yet")).to_be_visible()
        with page.expect_response(lambda answer: answer.request.method == "POST"):
            keys(page, "n", "Enter")
    (row,) = study.export(tmp_path / "out").itertuples()
    assert (row.evaluable, row.amendments) == ("no", 1)


def test_a_change_that_was_not_saved_holds_the_round_back(lab, visit, crop, tmp_path):
    study = lab.create("stils", crop())
    study.reader("ann").enter(0, "answer", values={"stils_percent": 5})
    with visit("ann", study) as page:
        press(page, "Back")
        at_case(page, 1)
        page.route("**/api/**", lambda route: route.abort())
        keys(page, "8")
        page.get_by_label("Comment").fill("pasted\twords")
        keys(page, "Enter")
        expect(page.get_by_text("Not saved: the answer to case 1")).to_be_visible()
        page.unroute("**/api/**")
        press(page, "Hand in")
        press(page.get_by_role("dialog"), "Hand in")
        expect(page.get_by_text("First save or discard")).to_be_visible()
        confirm(page, "Cancel")
        press(page, "Back")
        at_case(page, 1)
        keys(page, "Enter")
        press(page, "Hand in")
        confirm(page, "Hand in")
    (row,) = study.export(tmp_path / "out").itertuples()
    assert (row.stils_percent, row.comment) == (8, "pasted words")


def test_an_admin_samples_a_study_and_a_reader_marks_cells(lab, lavage, visit, browser, tmp_path):
    lab.token("ann")
    name = f"Lavage in {browser.browser_type.name}"
    with visit(width=1024) as page:
        press(page, "New study")
        page.get_by_label("Name, which").fill(name)
        page.get_by_label("Task").select_option("macrophages")
        press(page, "All")
        page.locator("select").nth(1).select_option("sampled")
        page.get_by_label("Regions in all").fill("1")
        page.get_by_label("Number of rounds").press("ArrowUp")
        page.get_by_label("Round 2").select_option("assisted")
        page.get_by_label("Washout").focus()
        keys(page, "Control+a", "0")
        press(page, "Make the study")
        expect(page.get_by_text("Choose the readers")).to_be_visible()
        page.get_by_label("ann", exact=True).check()
        look(page, "plan")
        press(page, "Make the study")
        expect(page.get_by_role("row", name="ann")).to_contain_text("Round 1 is open")
        look(page, "study")

    with visit("ann", width=1024) as page:
        page.get_by_role("link", name=name).click()
        at_case(page, 1)
        places = [[100, 100], [200, 150], [300, 400], [400, 50]]
        for grade, place in zip("0134", on_screen(page, places, (500, 500)), strict=True):
            keys(page, grade)
            page.mouse.click(*place)
        page.mouse.click(*on_screen(page, places, (500, 500))[0])
        keys(page, "2", "u", "Enter")
        expect(page.get_by_text("300 macrophages are needed, and there are 3")).to_be_visible()
        page.reload()
        expect(page.locator("aside")).to_contain_text("Grade 0: 0Grade 1: 1Grade 2: 1Grade 3: 1")
        at_case(page, 1)
        expect(page.locator(".legend")).to_be_empty()
        page.get_by_label("no more macrophages").check()
        look(page, "macrophages")
        keys(page, "Enter")
        press(page, "Hand in")
        confirm(page, "Hand in")
        look(page, "list")
        page.get_by_role("link", name=name).click()
        expect(page.locator(".legend")).to_contain_text("Model:grade 0")
        expect(page.get_by_text("0 of 300 macrophages")).to_be_visible()
        at_case(page, 1)
        look(page, "assisted")
    assert lab.command("export", name, "--out", tmp_path / "out") == 0
    points, cases = (pd.read_csv(tmp_path / "out" / n) for n in ("points-round-1.csv", "cases.csv"))
    assert points.grade.tolist() == [2, 1, 3]
    assert points[["x", "y"]].values - cases[["x", "y"]].values == pytest.approx(
        np.array(places[:3]), abs=2
    )


def test_nuclei_are_outlined_in_strata_and_on_the_grid(lab, visit, slide, tmp_path):
    file = write_features(tmp_path / "r.json", rectangle(100, 100, 700, 550))
    with visit("ann", study := lab.create("nuclei-12", slide, "--regions", file), 1024) as page:
        at_case(page, 1)
        radii = np.repeat([14, 20, 26], 4)
        for i, radius in enumerate(radii):
            outline = ring(90 + 130 * (i % 4), 150 + 100 * (i // 4), radius, 8)
            trace(page, on_screen(page, outline, (600, 450)))
        trace(page, on_screen(page, ring(300, 60, 20, 8), (600, 450)))
        expect(page.get_by_text("There are 4 large nuclei already")).to_be_visible()
        expect(page.locator("aside")).to_contain_text("small: 4intermediate: 4large: 4")
        look(page, "nuclei-12")
        keys(page, "Enter")
        expect(page.get_by_text("First save or discard")).to_be_visible()
        press(page, "Discard")
        # The last nucleus's right corner is pulled out by 20 px.
        keys(page, "m")
        page.mouse.click(*on_screen(page, [[480, 350]], (600, 450))[0])
        keys(page, "d")
        trace(page, on_screen(page, [[506, 350], [516, 350], [526, 350]], (600, 450)))
        keys(page, "Enter", "Enter")
        expect(page.get_by_text("1 of 1 answer saved")).to_be_visible()
    last = study.reader("ann").get("cases/0").json["marks"][-1]
    assert max(x for x, _ in last["points"]) == pytest.approx(526, abs=2)
    octagons = 2 * np.sqrt(2) * (radii / 4) ** 2
    assert study.export(tmp_path / "out").area_mean_um2[0] == pytest.approx(
        octagons.mean(), rel=0.05
    )

    file = write_features(tmp_path / "r.json", rectangle(100, 100, 1700, 1300))
    with visit("ann", study := lab.create("nuclei-100", slide, "--regions", file), 1024) as page:
        for field in (1, 2):
            at_case(page, 1)
            (middle,) = on_screen(page, [[0.5, 0.5]], (1, 1))
            trace(page, ring(*middle, 25, 8))
            expect(page.get_by_text(f"{field} of 100 nuclei")).to_be_visible()
            look(page, "nuclei-100")
            keys(page, "Enter")
            expect(page.get_by_text(f"{field} of 30 fields finished")).to_be_visible()
    shown = study.reader("ann").get("cases/0").json
    centres = [np.mean(each["points"], axis=0) for each in shown["marks"]]
    assert centres == pytest.approx(np.reshape(shown["fields"][:2], (2, 2, 2)).mean(axis=1), abs=5)


def test_two_digits_answer_a_panel(lab, visit, slide, tmp_path):
    fields = (rectangle(600 * i, 0, 600 * i + 560, 420) for i in range(3))
    study = lab.create(
        "anisokaryosis", slide, "--regions", write_features(tmp_path / "r.json", *fields)
    )
    with visit("ann", study) as page:
        at_case(page, 1)
        keys(page, "2", "1")
        look(page, "panel")
        keys(page, "Enter")
        expect(page.get_by_text("1 of 1 answer saved")).to_be_visible()
    (row,) = study.export(tmp_path / "out").itertuples()
    assert (row.karyomegaly, row.anisokaryosis) == ("present", "none to mild")
