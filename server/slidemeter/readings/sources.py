"""The slides that a study is made from: a server's jobs, or files."""

import os
import shutil
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from msgspec import structs

from slidemeter.errors import InputError, UsageError
from slidemeter.jobs.request import INPUT_FOLDER
from slidemeter.jobs.store import DONE, Job, Store
from slidemeter.readings.design import Image
from slidemeter.results.folders import RESULT_FILE, read_record
from slidemeter.results.record import Record
from slidemeter.slides import open_slide, resolve_scale, slide_name
from slidemeter.slides.fingerprint import files_sha256
from slidemeter.tables import printable

_ALL = 2**62
_RESULT_FOLDER = "result"


@dataclass(frozen=True, eq=False)
class Source:
    """A slide, or a case of crops. Its `files` and its images' paths are within `folder`.

    `record` is the model's own result, without a reviewer's edits, from the folder `result`.
    """

    name: str
    folder: Path
    files: Sequence[str]
    images: Sequence[Image]
    record: Record | None = None
    result: Path | None = None
    job: str = ""
    accession: str = ""

    def kept_in(self, study: Path, place: str, with_result: bool) -> list[Image]:
        """Give a study its own files, which outlive the job. A job's never change: link them."""
        keep = os.link if self.job else shutil.copyfile
        for name in self.files:
            (copy := study / place / INPUT_FOLDER / name).parent.mkdir(parents=True, exist_ok=True)
            keep(self.folder / name, copy)
        result = f"{place}/{_RESULT_FOLDER}" if with_result else None
        if result and self.result:
            shutil.copytree(self.result, study / result, copy_function=keep)
        return [
            structs.replace(
                image,
                paths=tuple(f"{place}/{INPUT_FOLDER}/{path}" for path in image.paths),
                result=result,
            )
            for image in self.images
        ]


def readable_jobs(store: Store, assay: str | None) -> list[Job]:
    """The jobs that have a result of this assay, or of any, and are not withdrawn; oldest first."""
    jobs = reversed(store.page(_ALL, _ALL, state=DONE))
    return [j for j in jobs if j.result and not j.withdrawn and assay in (None, j.request.assay)]


def from_jobs(store: Store, names: Iterable[str], assay: str | None) -> list[Source]:
    """The jobs with these ids, accession numbers or slide names."""
    jobs, chosen = readable_jobs(store, assay), dict[str, Job]()
    for name in names:
        if not (found := [j for j in jobs if name in (j.id, j.request.accession, j.name, j.slide)]):
            kind = f"a result of {assay}" if assay else "a result"
            raise UsageError(f"no job with {kind} has the id, accession number or name {name!r}")
        chosen |= {job.id: job for job in found}
    return [_of_job(store, job) for job in chosen.values()]


def from_file(path: Path, mpp: float | None, results: dict[str, tuple[Record, Path]]) -> Source:
    """A slide's file, and its result if any `results` are given."""
    try:
        slide = open_slide(path)
        sha256 = files_sha256(slide.files)
        if results and sha256 not in results:
            raise InputError("--results has no result of it for the task's assay")
        record, result = results.get(sha256, (None, None))
        if record and mpp is None:
            scale = record.images[0].mpp_x, record.images[0].mpp_y
        else:
            stated = resolve_scale(slide.stated_scale, mpp)
            scale = stated.x, stated.y
    except InputError as error:
        raise UsageError(f"{path}: {error}") from error
    folder, size = slide.path.parent, (slide.width, slide.height)
    files = [os.path.relpath(file, folder) for file in slide.files]
    name = printable(slide.path.name)
    image = Image(name, (slide.path.name,), sha256, *size, *scale, slide.bounds_origin)
    return Source(printable(slide_name(path)), folder, files, [image], record, result)


def results_in(folders: Iterable[Path], assay: str | None) -> dict[str, tuple[Record, Path]]:
    """The results of single slides under these folders, by the slide's hash."""
    results: dict[str, tuple[Record, Path]] = {}
    for folder in folders:
        found = [(read_record(file.parent), file.parent) for file in folder.rglob(RESULT_FILE)]
        if not (
            found := [(r, at) for r, at in found if not r.is_case and assay in (None, r.assay)]
        ):
            raise UsageError(f"--results {folder} holds no slide's result of {assay or 'an assay'}")
        for record, at in found:
            if (first := results.setdefault(record.images[0].sha256, (record, at))[1]) != at:
                raise UsageError(f"{first} and {at} are results of one slide; give one")
    return results


def told_apart(sources: Sequence[Source]) -> list[Source]:
    """Jobs that share a name get their ids beside it. One slide twice would count as two."""
    seen: dict[tuple[str, ...], Source] = {}
    for each in sources:
        if (first := seen.setdefault(tuple(i.sha256 for i in each.images), each)) is not each:
            raise UsageError(f"{first.name} and {each.name} are the same slide; give it once")
    names = [each.name for each in sources]
    return [
        replace(each, name=f"{each.name} {each.job[:8]}")
        if each.job and names.count(each.name) > 1
        else each
        for each in sources
    ]


def _of_job(store: Store, job: Job) -> Source:
    folder, result = store.folder(job) / INPUT_FOLDER, store.result_folder(job)
    record, images = read_record(result), []
    for crop, each in enumerate(record.images):
        named = tuple(
            path for path in job.request.inputs if printable(Path(path).name) == each.name
        )
        size, scale = (each.width_px, each.height_px), (each.mpp_x, each.mpp_y)
        paths, origin = named or tuple(job.request.inputs), each.qupath_origin_px
        images.append(Image(each.name, paths, each.sha256, *size, *scale, origin, crop=crop))
    files = [str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()]
    return Source(job.name, folder, files, images, record, result, job.id, job.request.accession)
