"""Reading slides: which library, at what scale, and on which grid."""

from slidemeter.slides.discovery import find_slides, slide_name
from slidemeter.slides.grid import Grid
from slidemeter.slides.opening import open_slide
from slidemeter.slides.scale import Scale, resolve_scale
from slidemeter.slides.slide import Box, Pixels, Slide

__all__ = [
    "Box",
    "Grid",
    "Pixels",
    "Scale",
    "Slide",
    "find_slides",
    "open_slide",
    "resolve_scale",
    "slide_name",
]
