"""A stored result, classed again by a lab's cell classifier without a pass of the network."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from msgspec import structs

from slidemeter.annotations.regions import Marking
from slidemeter.errors import InputError, UsageError
from slidemeter.exports.pictures import Pictures
from slidemeter.learning.classifier import read_classifier
from slidemeter.pipeline.builder import Analysed, building, provenance_of
from slidemeter.pipeline.settings import Settings
from slidemeter.results.notes import OF_INPUT
from slidemeter.results.publishing import OutputFolder
from slidemeter.results.result import Result
from slidemeter.review.stored import StoredResult
from slidemeter.slides import open_slide
from slidemeter.slides.fingerprint import Fingerprint

OPTION = "cell_classifier"


def reclassed(
    folder: Path, file: Path, out: Path, slides: Sequence[Path], exports: tuple[str, ...]
) -> Result:
    """Write the result that scoring with the classifier in `file` would have given.

    `slides` are the images that were scored. Without them, the report has outlines and no pixels.
    """
    stored, classifier = StoredResult(folder, {}), read_classifier(file)
    record, subject = stored.record, stored.subject
    if "embedding" not in stored.names:
        raise InputError(f"{folder} has no embeddings; score it with a model that has")
    if record.review:
        raise UsageError(f"{folder} was reviewed, and the reviewer's classes would be lost")
    with stored.opened() as objects:
        size = objects.schema.field("embedding").type.list_size
    classifier.require_model([(model.sha256, size) for model in record.provenance.models])
    choices = {name: value for name, value in subject.options.items() if isinstance(value, str)}
    settings = Settings(record.assay, options=choices | {OPTION: str(file)}, exports=exports)
    provenance = structs.replace(
        record.provenance,
        created=provenance_of(settings, "model", None).created,
        settings=record.provenance.settings | {OPTION: file.name},
        variants=settings.variants,
    )

    by_hash = {_sha256_of(path): path for path in slides}
    for sha256 in by_hash.keys() - {image.sha256 for image in record.images}:
        raise UsageError(f"--image {by_hash[sha256]} is not an image that {folder} was made from")
    notes = [note for note in record.notes if note.code.startswith(OF_INPUT)]
    marking = Marking(list(subject.regions), []) if subject.regions else None
    options = {**subject.options, OPTION: classifier}
    paths = [by_hash.get(image.sha256, folder / image.name) for image in record.images]
    case, target = record.slide.name if record.is_case else None, OutputFolder(out, folder.name)
    with building(settings, paths, case, target) as builder, stored.opened() as objects:
        for crop, (image, path) in enumerate(zip(record.images, paths, strict=True)):
            with builder.next_image(path) as writer:
                writer.add_fields([(field.name, field.type) for field in objects.schema])
                for columns, shapes in objects.outlined(crop=(crop, crop)):
                    writer.add(columns | classifier.classed(columns), shapes, crop)
            builder.save_maps(stored.tissue(crop), None, stored.artefacts(crop))
            opener = partial(open_slide, path) if image.sha256 in by_hash else None
            pictures = Pictures(image, opener, None)
            oversized = 0 if crop else record.quality.oversized_count
            analysed = Analysed(image, pictures, marking, notes, oversized, None, options)
            builder.images.append(analysed)
        for name, cause in subject.failed:
            with builder.next_image(Path(name)):
                raise InputError(cause)
        return builder.finish(provenance, record.scope, keep=[folder, *slides])


def _sha256_of(path: Path) -> str:
    with Fingerprint(open_slide(path).files) as fingerprint:
        return fingerprint.sha256()
