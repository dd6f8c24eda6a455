"""Every level lies where level 0 does, and a file holds one image."""

import shutil
import struct

import numpy as np
import pydicom
import pytest
import tifffile
from PIL import Image

import slidemeter
from slidemeter import InputError
from slidemeter.slides import Box, find_slides, open_slide

TILE = 256


def reductions(path):
    slide = open_slide(path)
    return [slide.downsample(level) for level in slide.levels]


def padded(rgb):
    rows, columns = (-side % TILE for side in rgb.shape[:2])
    return np.pad(rgb, [(0, rows), (0, columns), (0, 0)], constant_values=255)


def reduced(rgb, by):
    return np.asarray(Image.fromarray(rgb).reduce(by))


def write_levels(path, levels, mpps):
    with tifffile.TiffWriter(path, ome=True) as tiff:
        for index, (level, mpp) in enumerate(zip(levels, mpps, strict=True)):
            place = {"subfiletype": 1} if index else {"subifds": len(levels) - 1}
            scale = {"resolution": (1e4 / mpp, 1e4 / mpp), "resolutionunit": "centimeter"}
            tiff.write(level, tile=(TILE, TILE), **place, **scale)
    return path


def edited_series(source, folder, edit):
    for path in source.iterdir():
        edit(header := pydicom.dcmread(path))
        header.save_as(folder / path.name)
    return folder


def test_a_padded_dicom_pyramid_scores_as_a_cropped_one(data):
    cropped, whole = (data / "faults/padded-dicom" / name for name in ("cropped", "padded"))
    assert reductions(whole) == [(1, 1), (2, 2), (4, 4), (8, 8)]
    expected = slidemeter.score(cropped).scores
    assert expected["count"] > 50
    assert slidemeter.score(whole).scores == pytest.approx(expected, rel=0.02)


def test_the_same_where_openslide_decodes_it(data, tmp_path):
    def with_unknown_order(header):
        del header.DimensionOrganizationType

    folder = edited_series(data / "faults/padded-dicom/padded", tmp_path, with_unknown_order)
    assert open_slide(folder).reader == "OpenSlide"
    assert reductions(folder) == [(1, 1), (2, 2), (4, 4), (8, 8)]


def test_a_spacing_that_was_copied_to_every_level_is_not_believed(data, tmp_path):
    def with_one_spacing(header):
        header.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0].PixelSpacing = [25e-5] * 2

    folder = edited_series(data / "faults/padded-dicom/cropped", tmp_path, with_one_spacing)
    assert reductions(folder) == [(1, 1), (2, 2), (4, 4), (8, 8)]


@pytest.mark.parametrize(
    ("by", "mpps"), [((1, 3, 9), (0.25, 0.75, 2.25)), ((1, 4, 16), (0.25, 0.25, 0.25))]
)
def test_a_padded_tiff_pyramid(drawn, tmp_path, by, mpps):
    levels = [padded(reduced(drawn.rgb[:1200, :2300], each)) for each in by]
    assert reductions(write_levels(tmp_path / "a.tif", levels, mpps)) == [(n, n) for n in by]


def test_a_dicom_stack_is_refused(data, tmp_path):
    def with_planes(header):
        header.TotalPixelMatrixFocalPlanes = 3

    with pytest.raises(InputError, match="stack of planes"):
        open_slide(edited_series(data / "faults/padded-dicom/cropped", tmp_path, with_planes))


def test_an_ndpi_stack_is_refused(data, tmp_path):
    path = shutil.copyfile(data / "slides/scanner/test3-TRITC 2 (560).ndpi", tmp_path / "a.ndpi")
    with tifffile.TiffFile(path) as tiff:
        place = tiff.pages[1].tags[65424].valueoffset
    with path.open("r+b") as file:
        file.seek(place)
        file.write(struct.pack("<i", 1200))
    with pytest.raises(InputError, match="stack of planes"):
        open_slide(path)


def write_czi(path, rgb, scenes):
    """Uncompressed, with the scenes side by side."""

    def segment(name, body):
        return struct.pack("<16sqq", name, len(body), len(body)) + body

    height, width, _ = rgb.shape
    blocks, entries = b"", b""
    for scene in range(scenes):
        axes = [(b"X", scene * width, width), (b"Y", 0, height), (b"S", scene, 1), (b"M", 0, 1)]
        entry = struct.pack("<2siqii6xi", b"DV", 3, 544 + len(blocks), 0, 0, len(axes))
        entry += b"".join(struct.pack("<4siifi", *axis, 0, axis[2]) for axis in axes)
        head = (struct.pack("<iiq", 0, 0, rgb.size) + entry).ljust(256, b"\0")
        blocks += segment(b"ZISRAWSUBBLOCK", head + rgb[..., ::-1].tobytes())
        entries += entry
    sizes = f"<SizeX>{scenes * width}</SizeX><SizeY>{height}</SizeY><SizeS>{scenes}</SizeS>"
    xml = f"<ImageDocument><Metadata><Information><Image>{sizes}</Image></Information></Metadata>"
    xml = f"{xml}</ImageDocument>".encode()
    metadata = segment(b"ZISRAWMETADATA", struct.pack("<i252x", len(xml)) + xml)
    directory = segment(b"ZISRAWDIRECTORY", struct.pack("<i124x", scenes) + entries)
    places = 544 + len(blocks) + len(metadata), 544 + len(blocks)
    attachments = segment(b"ZISRAWATTDIR", bytes(256))
    places += (places[0] + len(directory),)
    header = segment(b"ZISRAWFILE", struct.pack("<i48xqq4xq", 1, *places).ljust(512, b"\0"))
    path.write_bytes(header + blocks + metadata + directory + attachments)
    return path


def test_a_czi_may_hold_one_scene(drawn, tmp_path):
    rgb = drawn.rgb[:64, :96]
    (level,) = open_slide(write_czi(tmp_path / "a.czi", rgb, 1)).levels
    assert np.array_equal(level.read(Box(0, 0, 64, 96)), rgb)
    with pytest.raises(InputError, match="several scenes"):
        open_slide(write_czi(tmp_path / "b.czi", rgb, 2))


@pytest.mark.parametrize("kept", [0, 100, 300, 700])
def test_a_damaged_dicom_file_costs_only_its_own_slide(data, tmp_path, kept):
    for path in (data / "faults/damaged-neighbour").iterdir():
        (tmp_path / path.name).write_bytes(path.read_bytes()[: kept if "1" in path.name else None])
    *sound, broken = find_slides([tmp_path])
    assert [open_slide(path).files for path in sound] == [[tmp_path / f"s00{i}.dcm"] for i in "02"]
    with pytest.raises(InputError, match=r"s001\.dcm is damaged|is empty"):
        open_slide(broken)


def test_a_damaged_level_costs_its_series_and_no_other(data, tmp_path):
    for name in ("cropped", "padded"):
        for path in (data / "faults/padded-dicom" / name).iterdir():
            kept = 800 if (name, path.stem) == ("padded", "level-0") else None
            (tmp_path / f"{name}-{path.name}").write_bytes(path.read_bytes()[:kept])
    sound, lacking = find_slides([tmp_path])
    assert len(open_slide(sound).levels) == 4
    with pytest.raises(InputError, match=r"padded-level-0\.dcm is damaged"):
        open_slide(lacking)
