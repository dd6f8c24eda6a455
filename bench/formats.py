"""A square slide that repeats a patch, written in each format that is timed."""

from functools import partial

import imagecodecs
import numpy as np
import pydicom
import pyvips
import simplejpeg
import tifffile
from PIL import Image
from pydicom import encaps, uid

from slidemeter.slides.drawn import MPP

TILE_PX = 256
GLASS = 243


def _jpeg(tile):
    return simplejpeg.encode_jpeg(tile, 80, colorsubsampling="420")


def _aperio_jpeg(tile):
    return imagecodecs.jpeg8_encode(tile, 70, colorspace="RGB", outcolorspace="RGB")


_jpeg_2000 = partial(imagecodecs.jpeg2k_encode, level=36, codecformat="j2k", reversible=False)
_YCBCR_JPEG = {"compression": "jpeg", "photometric": "ycbcr", "subsampling": (2, 2)}


class Picture:
    """`is_tissue` takes x and y as shares of the side. Elsewhere is glass."""

    def __init__(self, patch, side_px, is_tissue=None):
        self.patch, self.side_px, self._is_tissue = patch, side_px, is_tissue

    def levels(self, factor):
        """Each level's step, in level-0 pixels."""
        return [factor**n for n in range(9) if n == 0 or self.side_px // factor**n >= 300]

    def tiles(self, step, encode):
        """A level's tiles, row by row. One that repeats is encoded once."""
        patch, side = np.asarray(Image.fromarray(self.patch).reduce(step)), self.side_px // step
        offsets, encoded = np.arange(TILE_PX), {}
        for top in range(0, side, TILE_PX):
            for left in range(0, side, TILE_PX):
                rows, columns, inside = top + offsets, left + offsets, np.True_
                if self._is_tissue:
                    inside = self._is_tissue(columns[None] / side, rows[:, None] / side)
                key = (top % len(patch), left % len(patch)) if inside.any() else "glass"
                key = key if inside.all() or key == "glass" else ("border", top, left)
                if key not in encoded:
                    tile = patch.take(rows, 0, mode="wrap").take(columns, 1, mode="wrap")
                    encoded[key] = bytes(encode(np.where(inside[..., None], tile, np.uint8(GLASS))))
                yield encoded[key]


def write_tiff(picture, path):
    """Each level is half the one before."""
    with tifffile.TiffWriter(path, bigtiff=True) as tiff:
        for step in picture.levels(2):
            scale = {"resolution": (1e4 / MPP / step,) * 2, "resolutionunit": "centimeter"}
            _write_level(tiff, picture, step, _jpeg, **_YCBCR_JPEG, **scale, metadata=None)


def write_ome(picture, path):
    steps = picture.levels(2)
    first = {"subifds": len(steps) - 1, "metadata": {"PhysicalSizeX": MPP, "PhysicalSizeY": MPP}}
    with tifffile.TiffWriter(path, bigtiff=True, ome=True) as tiff:
        for step in steps:
            _write_level(tiff, picture, step, _jpeg, **_YCBCR_JPEG, **(first if step == 1 else {}))


def write_svs(picture, path, encode=_aperio_jpeg, compression="jpeg"):
    """As Aperio's, each level is a quarter of the one before, and the tiles are RGB."""
    described = {"description": f"Aperio Image Library\n|AppMag = 40|MPP = {MPP}", "metadata": None}
    codec = {"compression": compression, "compressionargs": {"outcolorspace": "rgb"}}
    layout = {"photometric": "rgb", "subfiletype": 0}
    with tifffile.TiffWriter(path) as tiff:
        for step in picture.levels(4):
            _write_level(tiff, picture, step, encode, **layout, **codec, **described)
            if step == 1:  # readers take the second image for the thumbnail
                tiff.write(picture.patch[::16, ::16], **described)


write_jpeg_2000_svs = partial(write_svs, encode=_jpeg_2000, compression="aperio_jp2000_rgb")


def write_png(picture, path):
    image = pyvips.Image.new_from_array(picture.patch, interpretation="srgb")
    image = image.embed(0, 0, picture.side_px, picture.side_px, extend="repeat")
    image.copy(xres=1000 / MPP, yres=1000 / MPP).pngsave(str(path), compression=1)


def write_dicom(picture, folder):
    """A file for each level, of JPEG frames in their order."""
    folder.mkdir()
    series = {"StudyInstanceUID": uid.generate_uid(), "SeriesInstanceUID": uid.generate_uid()}
    for number, step in enumerate(picture.levels(2)):
        frames, side = [*picture.tiles(step, _jpeg)], picture.side_px // step
        measures = _dataset(PixelSpacing=[MPP * step / 1000] * 2)
        level = _dataset(
            **series,
            SOPClassUID=uid.VLWholeSlideMicroscopyImageStorage,
            SOPInstanceUID=uid.generate_uid(),
            ImageType=["DERIVED", "PRIMARY", "VOLUME", "RESAMPLED" if number else "NONE"],
            DimensionOrganizationType="TILED_FULL",
            SharedFunctionalGroupsSequence=[_dataset(PixelMeasuresSequence=[measures])],
            **dict.fromkeys(("TotalPixelMatrixRows", "TotalPixelMatrixColumns"), side),
            **dict.fromkeys(("Rows", "Columns"), TILE_PX),
            **dict.fromkeys(("BitsAllocated", "BitsStored"), 8),
            **dict.fromkeys(("PixelRepresentation", "PlanarConfiguration"), 0),
            HighBit=7,
            SamplesPerPixel=3,
            PhotometricInterpretation="YBR_FULL_422",
            NumberOfFrames=len(frames),
            PixelData=encaps.encapsulate(frames),
        )
        level.file_meta = pydicom.dataset.FileMetaDataset()
        level.file_meta.TransferSyntaxUID = uid.JPEGBaseline8Bit
        level.save_as(folder / f"level-{number}.dcm", enforce_file_format=True)


def _write_level(tiff, picture, step, encode, **options):
    side = picture.side_px // step
    layout = {"shape": (side, side, 3), "dtype": np.uint8, "tile": (TILE_PX, TILE_PX)}
    tiff.write(picture.tiles(step, encode), **layout, **{"subfiletype": int(step > 1)} | options)


def _dataset(**elements):
    dataset = pydicom.Dataset()
    dataset.update(elements)
    return dataset
