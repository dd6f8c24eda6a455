"""Whether the sizes of the nuclei contradict the stated scale.

The ruler is the lymphocyte's nucleus, which is smooth and of 10 to 20 µm² in any tissue. At a
wrong scale the network takes it for another cell, so it is sought by its shape too. The limits
were chosen on real fields; docs/morphometry.md has their false alarms and misses.
"""

import numpy as np

from slidemeter.assays.subject import Subject
from slidemeter.results.objects import TUMOUR, Columns, Objects, rows_of_crop

LEAST_NUCLEI = 100
LEAST_TUMOUR = 30
SMOOTH_SOLIDITY = 0.955
LYMPHOCYTE_UM2 = 20.0
# Too coarse: most nuclei are large, some very large, and hardly any could be a lymphocyte.
LARGE_UM2 = 35.0
VERY_LARGE_UM2 = 70.0
MOST_VERY_LARGE = 0.1
LEAST_RULERS_AMONG_LARGE = 0.04
LARGE_LYMPHOCYTE_UM2 = 25.0
# Too fine: many nuclei are smaller than any lymphocyte's...
TINY_UM2 = 10.0
MOST_TINY = 0.2
# ...or most of the tumour's are of that size, and yet few nuclei are as smooth as small ones are.
SMALL_TUMOUR_UM2 = 21.0
LEAST_SMOOTH_AMONG_SMALL = 0.2


def scale_doubt(objects: Objects, subject: Subject) -> str | None:
    """Why the scale cannot be trusted, if so. Each crop is tried, and then all of them together."""
    if subject.options.get("scale_check") != "on" or "class" not in objects.names:
        return None
    nuclei = (subject.unedited or objects).columns(
        ("crop", "on_edge", "area_um2", "solidity", "class")
    )
    tried = [(slice(None), "the stated scale")]
    if len(subject.images) > 1:
        names = (f"the stated scale of '{image.name}'" for image in subject.images)
        tried[:0] = [(rows_of_crop(nuclei, crop), name) for crop, name in enumerate(names)]
    for rows, scale in tried:
        if sign := _contradiction({name: column[rows] for name, column in nuclei.items()}):
            return f"the cells' sizes contradict {scale}: {sign}"
    return None


def _contradiction(nuclei: Columns) -> str | None:
    is_whole, area_um2, classes = ~nuclei["on_edge"], nuclei["area_um2"], nuclei["class"]

    def share(holds: np.ndarray) -> float:
        return float(np.count_nonzero(holds & is_whole) / count)

    if (count := np.count_nonzero(is_whole)) < LEAST_NUCLEI:
        return None
    is_smooth = (area_um2 < LYMPHOCYTE_UM2) & (nuclei["solidity"] > SMOOTH_SOLIDITY)
    if share(area_um2 > LARGE_UM2) > 0.5 and share(area_um2 > VERY_LARGE_UM2) > MOST_VERY_LARGE:
        is_lymphocyte = (area_um2 < LARGE_LYMPHOCYTE_UM2) & (classes == "lymphocyte")
        if max(share(is_smooth), share(is_lymphocyte)) < LEAST_RULERS_AMONG_LARGE:
            return "the nuclei are large, and hardly any is as small as a lymphocyte's"
    if share(area_um2 < TINY_UM2) > MOST_TINY:
        return "many nuclei are smaller than a lymphocyte's"
    if share(is_smooth) < LEAST_SMOOTH_AMONG_SMALL:
        tumour_um2 = area_um2[is_whole & (classes == TUMOUR)]
        if len(tumour_um2) >= LEAST_TUMOUR and np.mean(tumour_um2 < SMALL_TUMOUR_UM2) > 0.5:
            return "the tumour's nuclei are no larger than lymphocytes', which they do not resemble"
    return None
