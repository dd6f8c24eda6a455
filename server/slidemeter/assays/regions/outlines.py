"""A class map as QuPath annotations: one for each class, and the tumour alone for `--roi`."""

from pathlib import Path

import numpy as np
import shapely

import slidemeter_kernels as kernels
from slidemeter.annotations.regions import Region, write_regions
from slidemeter.assays.class_maps import region_cells
from slidemeter.assays.subject import Subject
from slidemeter.results.folders import crop_file


def write_class_outlines(subject: Subject, folder: Path) -> None:
    for crop, image, classes in subject.mapped_images():
        inside, regions = region_cells(subject.regions, image, classes), []
        for name in classes.classes:
            if len(runs := kernels.mask_runs(classes.of(name) & inside)):
                corners, *offsets = kernels.trace_outlines(
                    kernels.Shapes(runs, np.array([0, len(runs)]))
                )
                points = corners * (classes.cell_um / np.array([image.mpp_x, image.mpp_y]))
                points = np.minimum(points, (image.width_px, image.height_px)).round(2)
                (area,) = shapely.from_ragged_array(
                    shapely.GeometryType.MULTIPOLYGON, points, offsets
                )
                regions.append(Region(name, name, area))
        tumour = [region for region in regions if region.name == "tumour"]
        for file, listed in (("classes.geojson", regions), ("tumour.geojson", tumour)):
            if listed:
                path = folder / crop_file(file, crop, subject.is_case)
                write_regions(listed, image.qupath_origin_px, path)
