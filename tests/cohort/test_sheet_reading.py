"""A sheet of slides is read as people write it, and every faulty row is named."""

import openpyxl
import pytest

from slidemeter import UsageError
from slidemeter.sheets import read_slide_sheet


@pytest.fixture
def read(tmp_path):
    (tmp_path / "in").mkdir()
    for name in ("a.tif", "a.geojson", "Bé.svs", "c.tif", "c.svs"):
        (tmp_path / "in" / name).touch()

    def rows(text, encoding="utf-8"):
        (tmp_path / "sheet.csv").write_text(text, encoding)
        return read_slide_sheet(tmp_path / "sheet.csv")

    return rows


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("slide,case,roi,mpp,Age\nin/a.tif,1,in/a.geojson,0.25,7\nin/Bé.svs,2,,,-\n", "utf-8"),
        (
            "Our dogs\n\nAge;Case ID;File;Regions;Scale (µm/px)\n"
            "7;1;in\\a.tif;in\\a.geojson;0,250\n;;;;\n-;2;in\\Bé.svs;n/a;NA\n",
            "cp1252",
        ),
        (
            "SLIDE\tcase\tROI\tmpp\tage\nin/a\t1\tin/a\t0.25 µm\t7\nin/be\u0301.SVS\t2\t\t\t-",
            "utf-16",
        ),
    ],
)
def test_each_way_of_writing(read, tmp_path, text, encoding):
    found = [(r.slide, r.case, r.roi, r.mpp, r.cell("age")) for r in read(text, encoding)]
    assert found == [
        (tmp_path / "in/a.tif", "1", tmp_path / "in/a.geojson", 0.25, "7"),
        (tmp_path / "in/Bé.svs", "2", None, None, "-"),
    ]


def test_a_workbook_whose_case_is_merged_over_its_rows(read, tmp_path):
    workbook = openpyxl.Workbook()
    for row in (["case", "slide"], [17, "in/a.tif"], [None, "in/c.tif"]):
        workbook.active.append(row)
    workbook.active.merge_cells("A2:A3")
    workbook.save(tmp_path / "dogs.xlsx")
    assert [row.case for row in read_slide_sheet(tmp_path / "dogs.xlsx")] == ["17", "17"]


def test_every_faulty_row_is_named(read):
    text = "slide,roi,mpp\nin/x.tif,,\nin/a.tif,,40x\nin/c,,\n,,1\nin/a.tif,3,\nin/c.tif,,40x\n"
    causes = (
        "line 2: there is no slide file .*x.tif. lines 3, 7: mpp is '40x'.* line 4: slide 'in/c' "
        "may be c.svs or c.tif. line 5: it names no slide. line 6: .* rename it"
    )
    with pytest.raises(UsageError, match=causes):
        read(text)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("dog,age\n1,2\n", "a column named slide"),
        ("case,slide\ndog-1,in/a.tif\nDog 1,in/c.tif\n", "line 3: case 'Dog 1' is nearly 'dog-1'"),
        ("slide,age\n", "no row"),
        ("slide,age,age\nin/a.tif,1,2\n", "two columns are named age"),
        ("case,slide\nRex,in/a.tif\n,in/c.tif\n", "line 3: case is empty"),
    ],
)
def test_a_faulty_sheet(read, text, cause):
    with pytest.raises(UsageError, match=cause):
        read(text)
