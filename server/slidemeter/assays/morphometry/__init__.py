"""Nuclear morphometry: how the size and shape of a tumour's nuclei vary."""

from importlib import import_module

from slidemeter.assays.options import Option

OPTIONS = (
    Option(
        "nuclei",
        "which nuclei a tumour score counts (default: tumour)",
        choices=("tumour", "all"),
        makes_variant=True,
    ),
    Option(
        "cell_classifier",
        "class the nuclei with a file from `slidemeter learn cells`",
        # Imported only once it is needed, as it loads NumPy.
        read=lambda path: import_module("slidemeter.learning.classifier").read_classifier(path),
        classes_objects=True,
        makes_variant=True,
    ),
    Option(
        "scale_check",
        "give no call where the cells' sizes contradict the scale (default: on)",
        choices=("on", "off"),
    ),
)
