import numpy as np
import pytest
import shapely

import slidemeter_kernels as kernels
from support import masks


@pytest.mark.parametrize("case", [*masks.NAMED, *range(12)])
def test_outlines_are_valid_and_enclose_exactly_the_pixels(case):
    mask = masks.NAMED[case] if case in masks.NAMED else masks.blobs(case, (50, 60))
    shapes = kernels.components(kernels.mask_runs(mask))
    outlines = kernels.trace_outlines(shapes)
    polygons = shapely.from_ragged_array(
        shapely.GeometryType.MULTIPOLYGON, outlines.points.astype(float), outlines[1:]
    )
    assert len(polygons) == len(shapes)
    labels = masks.painted(shapes, mask.shape)
    for number, polygon in enumerate(polygons, start=1):
        y, x = np.nonzero(labels == number)
        assert polygon.is_valid, shapely.is_valid_reason(polygon)
        assert polygon.area == len(x)
        assert shapely.contains_xy(polygon, x + 0.5, y + 0.5).all()
    np.testing.assert_array_equal(kernels.fill_polygons(outlines)[0].runs, shapes.runs)


@pytest.mark.parametrize("seed", range(10))
def test_filled_pixels_are_those_whose_centre_geos_finds_inside(seed):
    points = shapely.points(np.random.default_rng(seed).uniform(5, 55, (14, 2)))
    blob = shapely.union_all(shapely.buffer(points, 6)) - shapely.buffer(points[0], 2)
    speck = shapely.box(0.1, 0.1, 0.4, 0.4)
    parts = [shapely.multipolygons(shapely.get_parts(geometry)) for geometry in (speck, blob)]
    _, coordinates, offsets = shapely.to_ragged_array(parts)
    shapes, kept = kernels.fill_polygons(kernels.Outlines(coordinates, *offsets))
    y, x = np.mgrid[:64, :64] + 0.5
    assert kept.tolist() == [1]
    np.testing.assert_array_equal(masks.painted(shapes, (64, 64)), shapely.contains_xy(blob, x, y))
