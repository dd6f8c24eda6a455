"""The ICC profile that a slide carries."""

from PIL import JpegImagePlugin, PngImagePlugin

from slidemeter.slides import tiff_header
from slidemeter.slides.opening import sniff
from slidemeter.slides.plain import PILLOW_READERS, pillow_image
from slidemeter.slides.slide import Slide, reading

_PLAIN = {
    "PNG": PngImagePlugin.PngImageFile,
    "JPEG": JpegImagePlugin.JpegImageFile,
    **PILLOW_READERS,
}


@reading()
def icc_profile(slide: Slide) -> bytes | None:
    first, profile = slide.files[0], None
    if (format := sniff(first)) == "TIFF":
        with tiff_header.parsed_tiff(first) as tiff:
            finest = tiff_header.colour_pyramid(tiff)[0][0]
            profile = tiff.pages.first.iccprofile or finest.iccprofile
    elif format == "DICOM":
        import pydicom  # slow to import

        paths = pydicom.dcmread(first, stop_before_pixels=True).get("OpticalPathSequence", [])
        profile = next((path.get("ICCProfile") for path in paths), None)
    elif format in _PLAIN:
        with pillow_image(_PLAIN[format], first) as image:
            profile = image.info.get("icc_profile")
    return bytes(profile) if profile else None
