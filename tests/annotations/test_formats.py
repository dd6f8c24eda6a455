"""Regions and outlines from each program's files, and the choice among their classes."""

import gzip
import json
import math
import sqlite3
import zipfile
from contextlib import closing

import numpy as np
import pytest
import shapely
from PIL import Image
from skimage.measure import label

import slidemeter
from slidemeter import InputError, UsageError
from slidemeter.annotations.outlines import read_nuclei
from slidemeter.annotations.reader_points import read_marks
from slidemeter.annotations.regions import placed, read_regions
from support.inputs import rectangle, run, write_features, write_tiff


def classed(name, *box, **properties):
    return rectangle(*box, classification=name and {"name": name}, **properties)


def corners(left, top, right, bottom):
    return [(left, top), (right, top), (right, bottom), (left, bottom)]


def areas(path, *classes):
    return [(r.classification, r.area.area) for r in read_regions(path, classes).regions]


def asap(*annotations, groups=""):
    listed = "".join(
        f'<Annotation Name="Annotation {n}" Type="{kind}" PartOfGroup="{group}"><Coordinates>'
        + "".join(
            f'<Coordinate Order="{i}" X="{x}" Y="{y}"/>'
            for i, (x, y) in sorted(enumerate(points), key=lambda each: each[0] % 2)
        )
        + "</Coordinates></Annotation>"
        for n, (group, kind, points) in enumerate(annotations)
    )
    groups = f"<AnnotationGroups>{groups}</AnnotationGroups>"
    return f"<ASAP_Annotations><Annotations>{listed}</Annotations>{groups}</ASAP_Annotations>"


def imagescope(*layers):
    def region(kind, points, negative=0):
        vertices = "".join(f'<Vertex X="{x}" Y="{y}" Z="0"/>' for x, y in points)
        tag = f'<Region Type="{kind}" NegativeROA="{negative}">'
        return f"{tag}<Vertices>{vertices}</Vertices></Region>"

    listed = "".join(
        f'<Annotation Id="{n}" Name="{name}">'
        f"<Regions>{''.join(region(*r) for r in own)}</Regions></Annotation>"
        for n, (name, *own) in enumerate(layers, start=1)
    )
    return f'<Annotations MicronsPerPixel="0.25">{listed}</Annotations>'


@pytest.fixture
def saved(tmp_path):
    def save(text, encoding="utf-8"):
        (tmp_path / "a.txt").write_text(text, encoding)
        return tmp_path / "a.txt"

    return save


@pytest.fixture
def drawing(tmp_path):
    """GeoJSON with a strip for each class, 10 px wide and one more px high than the last."""

    def draw(*names):
        strips = (classed(name, 20 * i, 0, 20 * i + 10, i + 1) for i, name in enumerate(names))
        return write_features(tmp_path / "a.json", *strips)

    return draw


def test_the_tumours_class_is_scored_unless_others_are_chosen(drawing):
    path = drawing("Stroma", "Tumor", "Necrosis", "Tumour: Positive", None)
    assert areas(path) == [("Tumor", 20), ("Tumour: Positive", 40)]
    assert "and not 1 'Stroma', 1 'Necrosis', 1 'unclassified'" in read_regions(path).notes[0]
    assert areas(path, "stroma", "unclassified") == [("Stroma", 10), (None, 50)]
    assert areas(path, "tumor:positive") == [("Tumour: Positive", 40)]
    with pytest.raises(UsageError, match="no region has the class 'Fat'"):
        areas(path, "Fat")
    assert areas(drawing("Stroma", "stroma")) == [("Stroma", 10), ("stroma", 20)]


@pytest.mark.parametrize("names", [("Stroma", "DCIS"), ("Tumor", "Invasive tumor"), ("Fat", None)])
def test_classes_with_no_one_tumour_are_listed(drawing, names):
    with pytest.raises(UsageError, match=f"1 '{names[0]}', 1 '.*choose with --roi-classes"):
        areas(drawing(*names))


def test_names_stand_for_classes_where_there_are_none(tmp_path):
    def named(*names):
        return write_features(tmp_path / "a", *(rectangle(0, 0, 2, 2, name=n) for n in names))

    assert areas(named("Tumor 1", "Stroma", "Tumor 2")) == [("Tumor", 4)] * 2
    assert areas(named("Tumor A", "Stroma A", "Tumor_b2")) == [("Tumor", 4)] * 2
    assert areas(named("left", "right")) == [(None, 4)] * 2
    assert len(read_regions(named("Stroma 1", "Necrosis"), ["stroma"]).regions) == 1


def test_an_ignored_area_does_not_keep_names_from_serving(tmp_path):
    drawn = [rectangle(0, 0, 2, 2, name=name) for name in ("Tumor", "Stroma")]
    fold = rectangle(0, 0, 1, 1, classification={"name": "Fold*"})
    assert areas(write_features(tmp_path / "a", *drawn, fold)) == [("Tumor", 3)]


def test_nuclei_that_are_only_named_are_not_pooled(tmp_path):
    names = "Tumor", "Lymphocyte", "Tumor"
    drawn = [rectangle(9 * i, 0, 9 * i + 5, 5, name=name) for i, name in enumerate(names)]
    assert len(read_nuclei(write_features(tmp_path / "a", *drawn)).drawings) == 2


def test_imagescope_regions_that_are_described_one_by_one(tmp_path):
    corners = '<Vertices><Vertex X="0" Y="0"/><Vertex X="4" Y="0"/><Vertex X="0" Y="4"/></Vertices>'
    regions = "".join(
        f'<Region Text=""><Attributes><Attribute Value="{value}"/></Attributes>{corners}</Region>'
        for value in ("Benign", "Invasive carcinoma", "In situ carcinoma")
    )
    layer = f"<Annotation><Attributes/><Regions>{regions}</Regions></Annotation>"
    (tmp_path / "a").write_text(f"<Annotations>{layer}</Annotations>")
    assert areas(tmp_path / "a") == [("Invasive carcinoma", 8)]


@pytest.mark.parametrize(
    "stored",
    [
        {"name": "Fold*"},
        {"names": ["Ignore*", "Ink"]},
        {"name": "Tumor: Blurred*"},
        "Ignore*",
        '{"name": "Ignore*", "color": [1, 2, 3], "locked": true}',
        "{'name': 'Ignore*', 'color': [1, 2, 3], 'locked': True}",
        "{'color': array([1, 2, 3], dtype=int32), 'name': None, 'names': array(['a*', 'b'])}",
    ],
)
def test_an_ignored_class_is_cut_out_however_it_is_saved(tmp_path, stored):
    features = classed("Tumor", 0, 0, 10, 10), rectangle(0, 0, 4, 10, classification=stored)
    assert areas(write_features(tmp_path / "a.json", *features)) == [("Tumor", 60)]


def test_qupaths_frame_cuts_nothing_that_it_surrounds(tmp_path):
    frame, tumour = classed("Region*", 0, 0, 20, 20), classed("Tumor", 1, 1, 5, 5)
    assert areas(write_features(tmp_path / "a.json", frame, tumour)) == [("Tumor", 16)]
    assert areas(tmp_path / "a.json", "Region*") == [("Region*", 400)]
    with pytest.raises(UsageError, match=r"ignored classes: Region\*; to score one"):
        areas(write_features(tmp_path / "a.json", frame))


def test_another_class_within_the_tumour_gets_a_note(tmp_path):
    path = write_features(tmp_path / "a", classed("Tumor", 0, 0, 9, 9), classed("Fat", 1, 1, 3, 3))
    assert "Areas classed Fat lie in the regions" in read_regions(path).notes[1]


def test_packed_files(drawing, tmp_path):
    content = drawing("Tumor").read_bytes()
    (tmp_path / "a.gz").write_bytes(gzip.compress(content))
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.geojson", content)
        archive.writestr("__MACOSX/._a.geojson", "")
    assert areas(tmp_path / "a.gz") == areas(tmp_path / "a.zip") == [("Tumor", 10)]
    with zipfile.ZipFile(tmp_path / "a.zip", "a") as archive:
        archive.writestr("b.geojson", content)
    (tmp_path / "a.gz").write_bytes(gzip.compress(content)[:-20])
    for name, cause in {"a.zip": "holds 2 GeoJSON", "a.gz": "cannot be unpacked"}.items():
        with pytest.raises(UsageError, match=cause):
            areas(tmp_path / name)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_asap(saved, encoding):
    circle = [(50 + 9 * math.cos(a), 50 + 9 * math.sin(a)) for a in np.arange(12) * math.pi / 6]
    text = asap(
        ("Tumor", "Polygon", corners(0, 0, "10,5", 10)),
        ("Tumor", "Rectangle", corners(20, 0, 30, 5)),
        ("Round", "Spline", circle),
        ("None", "PointSet", corners(0, 0, 9, 9)),
        ("Tumor", "Measurement", [(0, 0), (9, 9)]),
        ("Stroma", "Polygon", corners(40, 0, 50, 5)),
        groups='<Group Name="Round" PartOfGroup="Tumor"/><Group Name="Tumor" PartOfGroup="None"/>',
    )
    path = saved(text, encoding)
    curved = "Tumor: Round", pytest.approx(81 * math.pi, rel=0.005)
    assert areas(path, "Tumor") == [("Tumor", 105), ("Tumor", 50), curved]
    assert [mark[:2] for mark in read_marks(path).marks if mark.label == "Annotation 3"] == corners(
        0, 0, 9, 9
    )
    # Only QuPath counts from the corner of the scanned area.
    assert placed(read_regions(path, ["Stroma"]), (7, 7), 99, 99).regions[0].area.bounds[0] == 40


@pytest.mark.filterwarnings("error")
def test_a_spline_with_corners_that_all_but_coincide(saved):
    square = corners(0, 0, 9, 9)
    expected = areas(saved(asap(("a", "Spline", square))))
    assert areas(saved(asap(("a", "Spline", [*square, (0, 1e-320)])))) == expected


def test_imagescope(saved):
    tumour = (
        (0, corners(0, 0, 20, 20)),
        (0, corners(5, 5, 15, 15), 1),
        (1, corners(8, 8, 10, 10)),
        (2, [(30, 0), (50, 10)]),
        (4, [(0, 0), (9, 9)]),
    )
    path = saved(imagescope(("Tumor", *tumour), ("Stroma", (0, corners(0, 0, 12, 12)))))
    ellipse = pytest.approx(50 * math.pi, rel=1e-3)
    assert areas(path) == [("Tumor", 300), ("Tumor", 4), ("Tumor", ellipse)]
    assert areas(path, "Stroma") == [("Stroma", 144)]
    assert areas(saved(imagescope(("", tumour[0]), ("Holes", tumour[1]))))[0][1] == 300
    with pytest.raises(UsageError, match="1 'Layer 1', 1 'Layer 2'"):
        areas(saved(imagescope(("", tumour[0]), ("", tumour[2]))))


def scribble(count):
    ring = np.random.default_rng(count).uniform(0, 1000, (count, 2)).tolist()
    return {"type": "Polygon", "coordinates": [ring]}


def test_crossings_are_limited(tmp_path):
    assert areas(write_features(tmp_path / "a", scribble(60)))[0][1] > 0
    for corners in (1000, 30_000):
        with pytest.raises(UsageError, match="1: its outline crosses itself more than 1,000"):
            areas(write_features(tmp_path / "a", scribble(corners)))
    strips = [
        rectangle(*box)
        for i in range(0, 400, 2)
        for box in ((i, -1, i + 1, 400), (-1, i, 400, i + 1))
    ]
    with pytest.raises(UsageError, match="cross each other more than 100,000"):
        areas(write_features(tmp_path / "a", *strips))
    parts = {"type": "GeometryCollection", "geometries": [each["geometry"] for each in strips]}
    with pytest.raises(UsageError, match="its parts cross each other more than 1,000"):
        areas(write_features(tmp_path / "a", parts))


SIDES = {"Tumor": [4, 6, 8, 7, 5, 9], "Immune cells": [3, 2, 3, 2, 3]}
BOXES = [
    (name, (10 + 20 * i, 10 + 20 * row, 10 + 20 * i + side, 10 + 20 * row + side))
    for row, (name, sides) in enumerate(SIDES.items())
    for i, side in enumerate(sides)
]


def measured(path, **options):
    return sorted(slidemeter.measure(path, 1.0, **options).objects.area_um2)


def squared(*names):
    return sorted(side**2 for name in names for side in SIDES[name])


def sliderunner(path, annotations):
    with closing(sqlite3.connect(path)) as database, database:
        database.executescript(
            "CREATE TABLE Slides (uid, filename); CREATE TABLE Classes (uid, name);"
            "CREATE TABLE Annotations (uid, slide, type, agreedClass, deleted);"
            "CREATE TABLE Annotations_coordinates (annoId, orderIdx, coordinateX, coordinateY);"
            "INSERT INTO Slides VALUES (1, 'a.tif'), (2, 'b.tif');"
        )
        for uid, (slide, name, kind, points) in enumerate(annotations):
            database.execute("INSERT INTO Classes VALUES (?, ?)", (uid, name))
            database.execute(
                "INSERT INTO Annotations VALUES (?, ?, ?, ?, 0)", (uid, slide, kind, uid)
            )
            rows = [(uid, i, *point) for i, point in enumerate(points)]
            database.executemany("INSERT INTO Annotations_coordinates VALUES (?, ?, ?, ?)", rows)
    return path


def vector(points):
    return {
        f"{axis}{n}": v for n, xy in enumerate(points, 1) for axis, v in zip("xy", xy, strict=True)
    }


def test_each_programs_outlines_give_the_same_nuclei(tmp_path, saved):
    polygons = [(name, corners(*box)) for name, box in BOXES]
    box = "Tumor", [(50, 50), (60, 60)]
    by_class = {name: [shapely.box(*b) for n, b in BOXES if n == name] for name in SIDES}
    texts = [
        json.dumps([classed(name, *box, objectType="detection") for name, box in BOXES]),
        *(
            json.dumps(
                [
                    classed(name, 0, 0, 0, 0, objectType=kind)
                    | {"geometry": shapely.MultiPolygon(own).__geo_interface__}
                    for name, own in by_class.items()
                ]
            )
            for kind in ("annotation", "detection")
        ),
        asap(*((name, "Polygon", points) for name, points in polygons)),
        imagescope(*((name, (0, points)) for name, points in polygons)),
        "\n".join(
            f"a|{n}|{json.dumps(vector(p))}|u|t|u|t|id|False|200|99" for n, p in [*polygons, box]
        ),
        json.dumps(
            [{"annotation_type": {"name": n}, "vector": vector(p)} for n, p in [*polygons, box]]
        ),
    ]
    rows = [(1, name, 3, points) for name, points in polygons] + [(1, box[0], 2, box[1])]
    for text in [*texts, None]:
        path = saved(text) if text else sliderunner(tmp_path / "a.sqlite", rows)
        assert measured(path) == squared("Tumor")
    assert measured(path, classes="immune cells,Tumor") == squared(*SIDES)
    notes = slidemeter.measure(path, 1.0).document["notes"]
    assert "Of the outlines, 6 'Tumor' are scored, and not 5 'Immune cells'." in notes
    assert "1 box(es) or circle(s) are left out." in notes


def test_the_image_is_chosen_from_a_database_of_several(tmp_path):
    rows = [(1 + (name != "Tumor"), "cell", 3, corners(*box)) for name, box in BOXES]
    path = sliderunner(tmp_path / "a.sqlite", rows)
    image = write_tiff(tmp_path / "b.tif", np.full((99, 200, 3), 200, np.uint8), 1.0)
    assert measured(path, image=image) == squared("Immune cells")
    with pytest.raises(InputError, match=r"on 2 images .*; choose with --image"):
        measured(path)


def test_what_is_no_nucleus_is_left_out_with_a_note(tmp_path):
    cells = [
        rectangle(box[0] - 3, box[1] - 3, box[2] + 3, box[3] + 3, objectType="cell")
        | ({"nucleusGeometry": rectangle(*box)["geometry"]} if name == "Tumor" else {})
        for name, box in BOXES
    ]
    path = write_features(tmp_path / "a", *cells, cells[1], classed("Fold*", 0, 0, 20, 20))
    result = slidemeter.measure(path, 1.0)
    assert sorted(result.objects.area_um2) == squared("Tumor")[1:]
    for note in ("5 cell(s) with no outline", "1 repeated outline", "2 outline(s) of an ignored"):
        assert note in str(result.document["notes"])
    with pytest.raises(InputError, match="holds only 5 cell"):
        measured(write_features(tmp_path / "a", *cells[6:]))


def test_touching_parts_stay_apart_and_a_speck_is_no_nucleus(tmp_path):
    touching = [rectangle(10 + 5 * i, 10, 15 + 5 * i, 15)["geometry"] for i in range(3)]
    specked = [rectangle(*box)["geometry"] for box in ((10, 30, 16, 36), (17, 30, 18, 31))]
    features = [
        {"type": "MultiPolygon", "coordinates": [each["coordinates"] for each in parts]}
        for parts in (touching, specked)
    ]
    assert measured(write_features(tmp_path / "a", *features)) == [25, 25, 25, 37]


def test_masks_of_classes_and_of_wrapped_ids(drawn, tmp_path):
    def scores(pixels, **options):
        Image.fromarray(pixels).save(tmp_path / "a.png")
        return slidemeter.measure(tmp_path / "a.png", 0.25, **options).scores

    ids = label(drawn.labels[:1000, :1400]).astype(np.uint16)
    expected, is_odd = pytest.approx(scores(ids)), ids % 2 == 1
    assert scores(np.where(ids, ids % 100 + 1, 0).astype(np.uint8)) == expected
    ilastik = np.where(ids, 1, 2).astype(np.uint8)
    assert scores(ilastik, classes=1) == pytest.approx(scores(ids > 0))
    assert scores(ids == 0, classes=0) == pytest.approx(scores(ids > 0))
    colours = np.uint8([[255, 255, 255], [255, 0, 0], [0, 0, 255]])[(ids > 0) * (2 - is_odd)]
    assert scores(colours, classes="#ff0000") == pytest.approx(scores(ids * is_odd))
    with pytest.raises(InputError, match=r"2 values \(1, 2\) .* --classes"):
        scores(ilastik)
    with pytest.raises(InputError, match="no pixel of the mask has the value 3"):
        scores(ilastik, classes=[1, 3])
    with pytest.raises(InputError, match="grey levels"):
        scores(np.asarray(Image.fromarray(ilastik * 100).reduce(8).resize((999, 999))) - 100)


def test_a_repeated_option_drops_nothing(drawing, tmp_path, capsys):
    path = write_features(tmp_path / "b", *(classed(name, *box) for name, box in BOXES))
    options = "--classes", "Tumor", "--classes", "Immune cells", "--mpp", 1, "--json"
    assert run("measure", path, *options) == 0
    assert json.loads(capsys.readouterr().out)["scores"]["count"] == len(BOXES)
    for flag in ("--reader", "--roi"):
        assert run("score", path, "--out", tmp_path, flag, path, flag, drawing("Tumor")) == 2
        assert f"{flag}: it takes one value" in capsys.readouterr().err


def test_reported_faults(data):
    faults = data / "faults"
    for folder, names in {
        "class-as-text": ["text.geojson"],
        "packed-geojson": ["region.zip", "region.geojson.gz"],
    }.items():
        plain = read_regions(faults / folder / "plain.geojson")
        assert all(read_regions(faults / folder / name) == plain for name in names)
    with pytest.raises(UsageError, match="crosses itself"):
        read_regions(faults / "crossing-outline/outline.geojson")
    for name, classes, sd in [
        ("cells-without-nuclei/mixed.geojson", (), 20.2),
        ("multipolygon/together.geojson", (), 21.3),
        ("masks/wrapped-8-bit.png", (), 19.6),
        ("masks/ilastik.png", 1, 26.2),
    ]:
        scores = slidemeter.measure(faults / name, 0.25, classes=classes).scores
        assert scores["area_sd_um2"] == pytest.approx(sd, abs=0.06)
    assert scores["count"] == 381
