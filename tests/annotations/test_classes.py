import pytest

from slidemeter.annotations.classes import is_ignored, is_tumour

TUMOUR = """Tumor|tumour|TUMOR|invasive tumor|Invasive_Tumour|InvasiveTumor|Tumor: Positive
Tumor: 2+|Tumor cells|nuclei_tumor|Neoplastic|Invasive ductal carcinoma|Mast cell tumour|Tumor 2"""
OTHER = """|Stroma|Immune cells|in-situ tumor|Carcinoma in situ|DCIS|tumour stroma|non-tumour
Nontumor|tumor-associated stroma|No tumor|Tumor negative|Tumor bed|Tumor necrosis|Tumor: Stroma
Tumor*|Non-invasive carcinoma|Peritumoral|Non-Neoplastic Epithelial|Invasive margin|Region"""


def test_names_that_mean_tumour():
    assert [n for n in TUMOUR.replace("\n", "|").split("|") if not is_tumour(n)] == []
    assert [n for n in [None, *OTHER.replace("\n", "|").split("|")] if is_tumour(n)] == []


@pytest.mark.parametrize("name", ["Ignore*", "ignore", "Region*", "Fold*: Large", "Tumor: Fold*"])
def test_ignored_classes(name):
    assert is_ignored(name)
    assert not any(map(is_ignored, [None, "Tumor", "a*b", "Ignored cells"]))
