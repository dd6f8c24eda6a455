"""A small assay from another package: the share of nuclei that stain for Ki-67."""

from slidemeter.assays.options import Option

OPTIONS = (
    Option("index_of", "which nuclei the index is a share of", choices=("tumour", "all")),
    Option("least_area", "a file with the least area in µm²", read=lambda f: float(f.read_text())),
)
