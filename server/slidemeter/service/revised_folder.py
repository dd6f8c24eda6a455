"""A result's files as a reviewer left them. This reads slides, so it runs in a decoder process."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from slidemeter.annotations.regions import write_regions
from slidemeter.exports import EXPORTS
from slidemeter.exports.pictures import Pictures
from slidemeter.exports.report import write_report
from slidemeter.results import folders
from slidemeter.results.objects import ObjectWriter, StoredObjects
from slidemeter.results.record import Record
from slidemeter.review.pixels import Source, open_source
from slidemeter.review.rescoring import revised_after
from slidemeter.review.stored import StoredResult


class RevisionOrder(NamedTuple):
    """All that decides a revision's files. `sources` are the images of its record."""

    original: Path
    slide_files: Mapping[str, Path]
    changes: Sequence[object]
    record: Record
    exports: Sequence[str]
    sources: Sequence[Source]


def write_revision(order: RevisionOrder, folder: Path, with_pixels: bool) -> None:
    """Write all but `result.json`. A revision without a score has no objects."""
    stored, record = StoredResult(order.original, order.slide_files), order.record
    revised, assay = revised_after(stored, order.changes), stored.assay
    is_signed = record.review is not None and record.review.state == "signed"
    subject = replace(revised.subject, is_signed=is_signed)
    for name in (folders.MAPS_FOLDER, folders.OPTIONS_FOLDER):
        if (order.original / name).exists():
            shutil.copytree(order.original / name, folder / name, dirs_exist_ok=True)
    for crop, classes in enumerate(subject.class_maps):
        if classes:
            classes.save(folders.map_path(folder, folders.CLASS_MAP, crop, record.is_case))
    if subject.regions:
        origin = subject.images[0].qupath_origin_px
        write_regions(subject.regions, origin, folder / folders.REGIONS_FILE)
    if record.is_scored:
        revised.write_objects(folder / folders.OBJECTS_FILE)
    else:
        with ObjectWriter(folder / folders.OBJECTS_FILE, assay.schema):
            pass

    pictures = [
        Pictures(
            image,
            partial(open_source, source) if with_pixels else None,
            stored.tissue(crop),
            stored.artefacts(crop),
        )
        for crop, (image, source) in enumerate(zip(record.images, order.sources, strict=True))
    ]
    with StoredObjects(folder / folders.OBJECTS_FILE) as objects:
        write_report(record, objects, subject, pictures, folder, threads=1)
        for export in order.exports if assay.objects and record.is_scored else ():
            EXPORTS[export](record, objects, folder)
    if assay.write_files and record.is_scored:
        assay.write_files(subject, folder)
