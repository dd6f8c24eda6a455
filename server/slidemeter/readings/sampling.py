"""Drawing regions from the fields of the model's heat maps, equally from each band of its score."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
import shapely

from slidemeter.assays.registry import assay_named
from slidemeter.drawing.views import Window
from slidemeter.errors import UsageError
from slidemeter.readings.design import shuffled
from slidemeter.readings.regions import Chosen
from slidemeter.readings.sources import Source
from slidemeter.results.record import number_in
from slidemeter.study.values import bin_names, bin_of

# A field that the slide's edge cuts to less than this share of its area is not drawn.
LEAST_WHOLE = 0.9
UNSCORED = "not evaluable"


def sampled(
    sources: Sequence[Source],
    key: str,
    edges: Sequence[float],
    total: int | None,
    per_slide: int | None,
    seed: int,
) -> list[Chosen]:
    """Each draw is from the band with the fewest so far, and in it from the slide with the fewest.

    A band includes its upper edge. Without `edges`, the bands are the thirds of all the fields.
    Fields of tissue that the model gave no score are a band too, or it would never be held to them.
    """
    fields = shuffled((each for source in sources for each in _fields(source, key)), seed)
    scores = np.array([score for score, _ in fields], float)
    if np.isnan(scores).all():
        raise UsageError("the results have no whole field with a score, so none can be sampled")
    thirds = np.nanquantile(scores, [1 / 3, 2 / 3], method="hazen")
    edges = edges or sorted({float(f"{each:.4g}") for each in thirds})
    names, left = bin_names(edges), dict[str, dict[Source, list[Chosen]]]()
    for (score, each), band in zip(fields, bin_of(scores, edges), strict=True):
        stratum = UNSCORED if score is None else names[int(band)]
        of_slide = left.setdefault(stratum, {}).setdefault(each.source, [])
        of_slide.append(each._replace(stratum=stratum))

    chosen: list[Chosen] = []
    of_band, of_source = Counter[str](), Counter[Source]()
    while len(chosen) != total:
        offers = [
            (of_band[stratum], len(slides), of_source[source], stratum, source)
            for stratum, slides in left.items()
            for source, rest in slides.items()
            if rest and of_source[source] != per_slide
        ]
        if not offers:
            break
        *_, stratum, source = min(offers, key=lambda offer: offer[:3])
        chosen.append(left[stratum][source].pop())
        of_band[stratum] += 1
        of_source[source] += 1
    if total and len(chosen) < total:
        raise UsageError(f"{total} regions are asked for, and the slides give {len(chosen)}")
    return sorted(chosen, key=lambda each: (sources.index(each.source), each.area.bounds[1::-1]))


def _fields(source: Source, key: str) -> Iterator[tuple[float | None, Chosen]]:
    """Each whole field, with its score `key` or, if fields have none such, the heat map's."""
    if not (record := source.record):
        raise UsageError(f"sampling goes by the model's scores: give --results for {source.name}")
    if not (heat := assay_named(record.assay).heat_map):
        return
    for field in record.fields:
        crop, window = int(number_in(field, "crop") or 0), Window.of_field(field)
        image = record.images[crop]
        area_um2 = window.width * image.mpp_x * window.height * image.mpp_y
        if area_um2 >= LEAST_WHOLE * heat.size_um[0] * heat.size_um[1]:
            left, top, right, bottom = map(round, window)
            of_crop = f" crop{crop}" if record.is_case else ""
            name = f"{source.name}{of_crop} x{left} y{top}"
            area = shapely.box(left, top, right, bottom)
            score = number_in(field, key if key in field else heat.key)
            yield score, Chosen(source, crop, area, name, number_in(field, key))
