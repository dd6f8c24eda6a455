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
APERIO_TILE_PX = 240
GLASS = 243


def _jpeg(tile):
    return simplejpeg.encode_jpeg(tile, 80, colorsubsampling="420")


def _aperio_jpeg(tile):
    return imagecodecs.jpeg8_encode(tile, 70, colorspace="RGB", outcolorspace="RGB")


_jpeg_2000 = partial(imagecodecs.jpeg2k_encode, level=36, codecformat="j2k", reversible=False)
_YCBCR_JPEG = {"compression": "jpeg", "photometric": "ycbcr", "subsampling": (2, 2)}


class Picture:
    """`is_tissue` and `is_fat` take x and y as shares of the side. Elsewhere is glass.

    `fat` is a patch as large as `patch`.
    """

    def __init__(self, patch, side_px, is_tissue=None, fat=None, is_fat=None):
        self.patch, self.side_px = patch, side_px
        self._layers = [(patch, is_tissue), *([(fat, is_fat)] if is_fat else [])]

    def levels(self, factor):
        """Each level's step, in level-0 pixels."""
        return [factor**n for n in range(9) if n == 0 or self.side_px // factor**n >= 300]

    def tiles(self, step, encode, tile_px=TILE_PX):
        """A level's tiles, row by row. One that repeats is encoded once."""
        patches = [np.asarray(Image.fromarray(each).reduce(step)) for each, _ in self._layers]
        side, period, encoded = self.side_px // step, len(patches[0]), {}
        for top in range(0, side, tile_px):
            for left in range(0, side, tile_px):
                rows, columns = top + np.arange(tile_px), left + np.arange(tile_px)
                x, y = columns[None] / side, rows[:, None] / side
                shown = self._shown(x[:, ::15], y[::15])
                key = (shown.max(), top % period, left % period) if shown.any() else "glass"
                key = key if shown.min() == shown.max() else ("border", top, left)
                if key not in encoded:
                    tile = np.full((tile_px, tile_px, 3), GLASS, np.uint8)
                    shown = self._shown(x, y) if key[0] == "border" else shown.max()
                    for number, patch in enumerate(patches, 1):
                        own = patch[np.ix_(rows % period, columns % period)]
                        tile = np.where(shown[..., None] == number, own, tile)
                    encoded[key] = bytes(encode(tile))
                yield encoded[key]

    def _shown(self, x, y):
        """The layer at each place, from 1, or 0 for glass."""
        shown = np.uint8(0)
        for number, (_, covers) in enumerate(self._layers, 1):
            shown = np.where(covers(x, y) if covers else True, np.uint8(number), shown)
        return shown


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
    layout = {"photometric": "rgb", "subfiletype": 0, "tile_px": APERIO_TILE_PX}
    with tifffile.TiffWriter(path) as tiff:
        for step in picture.levels(4)[:3]:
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


def _write_level(tiff, picture, step, encode, tile_px=TILE_PX, **options):
    side = picture.side_px // step
    layout = {"shape": (side, side, 3), "dtype": np.uint8, "tile": (tile_px, tile_px)}
    tiles = picture.tiles(step, encode, tile_px)
    tiff.write(tiles, **layout, **{"subfiletype": int(step > 1)} | options)


def _dataset(**elements):
    dataset = pydicom.Dataset()
    dataset.update(elements)
    return dataset
