import json
import shutil
import sqlite3
from contextlib import closing

import pytest

from slidemeter import SlidemeterError
from slidemeter.assays.hemosiderin.reader import read_reader_file, readers_on
from support.inputs import rectangle

POINT = {
    "geometry": {"type": "Point", "coordinates": [10.5, 20]},
    "properties": {"classification": {"name": "Grade 2"}},
}


def points_of(path, name="a.svs", size=99_999):
    (found,) = readers_on(read_reader_file(path), name, (0, 0), size, size)
    return found.points.tolist(), found.grades.tolist()


@pytest.mark.parametrize(
    "text",
    [
        "x,y,grade\n10.5,20,2\n30,40,0\n",
        "\ufeffMy cells\r\n\r\nGrade;X (px);Y (px)\r\n2;10,5;20\r\n;;\r\n0;30;40\r\n",
        "image\tx0\ty0\tx1\ty1\tclass\nA.png\t10\t19\t11\t21\tgrade 2\n"
        "b\t1\t1\t1\t1\t3\nA.png\t20\t30\t40\t50\t0.0",
        "x,y,label\n10.5,20,2\n7,7,Neutrophil\n30,40,0\n",
        "x,y,class,label\n10.5,20,Macrophage,2+\n30,40,Macrophage,0\n30,40,Macrophage,0\n",
        json.dumps([POINT, rectangle(20, 30, 40, 50, grade=0)]),
    ],
)
def test_each_way_of_saving(tmp_path, text):
    (tmp_path / "a").write_text(text)
    assert points_of(tmp_path / "a") == ([[10.5, 20], [30, 40]], [2, 0])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "x and y"),
        ("x,y,grade\n", "no point"),
        ("x,y,grade\n1,2,5\n", "from 0 to 4"),
        ("x,y,grade\n1,2,1.5\n", "whole"),
        ("x,y,grade\n1,2,0\n3,4,II\n", "whole"),
        ("x,y,grade\n1,2,0\n3,4,1-2\n", "whole"),
        ("x,y,grade\n1,2,0\n1,2,1\n", "twice"),
        ('a|1|{"x1": "1","y1": "1",}|||||||None|None', "line 1"),
        ("x,y,grade\n1,,2\n", "line 2"),
        ("x,y,grade\n1,5,2,5,3\n", "line 2"),
        ("x;y;grade\n1,234;2;3\n", "thousands"),
        ("x;y;grade\n1,5;2;3\n1.030;2;3\n", "line 3: '1.030' is in a table with decimal commas"),
        ("x,y,reader\n1,2,Dr Li\n3,4,Dr. Li\n", "'Dr. Li' is nearly 'Dr Li'"),
        ("x,y,grade\n1,200000,2\n", "outside"),
        ("x,y,reader\n1,2,a\n1,2,b\n3,4,\n", "at 3, 4 has no reader"),
        ("x,y,grade,reader\n1,2,0,a\n1,2,1,b\n1,2,2,B\n", "b: the reader marked one place twice"),
        ("x,y,image\n1,2,b\n1,2,c\n", "2 images"),
    ],
)
def test_a_faulty_table_names_its_cause(tmp_path, text, cause):
    (tmp_path / "a").write_text(text)
    with pytest.raises(SlidemeterError, match=cause):
        points_of(tmp_path / "a")


def test_a_real_exact_export(data):
    path = data / "annotation_formats/exact_export_eiph_participant.txt"
    assert len(read_reader_file(path).marks) == 317  # and 25 deleted ones
    truth = data / "annotation_formats/exact_export_eiph_ground_truth.txt"
    points, grades = points_of(truth, "01_EIPH_563479 Turnbull blue.png", 256)
    assert (points[0], grades[0]) == ([39.5, 6], 2)


def test_real_sliderunner_databases(data, tmp_path):
    folder = data / "annotation_formats"
    assert len(read_reader_file(folder / "sliderunner_mitos2012_test.sqlite").marks) == 101
    with pytest.raises(SlidemeterError, match="no point"):
        read_reader_file(folder / "sliderunner_empty.sqlite")
    path = shutil.copyfile(folder / "sliderunner_demo.sqlite", tmp_path / "a?b.sqlite")
    with closing(sqlite3.connect(path)) as database:
        database.executescript(
            "UPDATE Classes SET name = 5 - uid; ALTER TABLE Annotations ADD deleted;"
            "UPDATE Annotations SET deleted = 1 WHERE uid = 1"
        )
    points, grades = points_of(path)
    assert (points[:2], grades) == ([[14283, 11444], [17202, 11565]], [3, 3, 3, 4])
