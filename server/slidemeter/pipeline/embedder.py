"""Streaming a slide's tiles through an encoder, into its file of features."""

import os
from pathlib import Path
from typing import Self

import msgspec

from slidemeter.clock import Clock
from slidemeter.files import locked, staging_in, sync
from slidemeter.inference.devices.choice import open_device
from slidemeter.inference.manifest import Model
from slidemeter.inference.triton.target import TritonTarget
from slidemeter.learning import features
from slidemeter.pipeline.bags import tile_values
from slidemeter.pipeline.detection import Progress
from slidemeter.pipeline.search import Engine, Search
from slidemeter.pipeline.tiler import Origin, TiledSlide, Tiler
from slidemeter.sheets import SlideRow
from slidemeter.tables import printable

# The scale of a 1x objective, by the convention that 40x is 0.25 µm/px.
_MPP_AT_1X = 10


class Embedder:
    """A loaded encoder, for the tiles of a `Tiler`."""

    def __init__(
        self, tiler: Tiler, encoder: Model, device: str = "auto", triton: TritonTarget | None = None
    ) -> None:
        # Features that a model learns from on one device must be those that it is given on another.
        self._tiler, self._encoder, self.clock = tiler, encoder.in_fp32(), Clock()
        opened, self.gpu_declined = open_device(device, [self._encoder], triton)
        self._engine = Engine(opened, tiler.pool, tiler.threads, None)

    def embed(self, row: SlideRow, path: Path, progress: Progress) -> tuple[Origin, bool]:
        """Write the file, whole or not at all. Also returns whether it was there already."""
        if path.exists():
            stored, encoder = features.read_origin(path), self._encoder.engine_name
            return self._tiler.unchanged(row, stored, path, encoder), True
        with staging_in(path.parent) as staging:
            staged = staging.folder / path.name
            with self._tiler.opened(row) as slide:
                origin = self._write(slide, staged, progress)
            sync(staged)
            with locked(path.parent):
                if not path.exists():  # another run may have made it meanwhile
                    os.rename(staged, path)
                    sync(path.parent)
                    return origin, False
        return self.embed(row, path, progress)

    def _write(self, slide: TiledSlide, path: Path, progress: Progress) -> Origin:
        frame, encoder, done = slide.frame, self._encoder, 0
        coords, described = frame.corners_at_level0(slide.corners), _described(slide, path.stem)
        with features.writing_features(path, coords, encoder.embedding_size, described) as file:
            progress(0, len(coords))
            for corners in slide.in_parts():
                tiles, recolour, rows = frame.tiles(corners), slide.area.recolour, []
                search = Search(
                    frame.grid, tiles, encoder, self._engine, self.clock, recolour=recolour
                )
                for values in tile_values(search):
                    rows.append(values)
                    progress(done := done + 1, len(coords))
                file[features.FEATURES][done - len(rows) : done] = rows
            ran = self._engine.device.provenance() | {
                "model": encoder.name,
                "sha256": encoder.sha256,
            }
            origin = msgspec.structs.replace(
                slide.origin, encoder=encoder.engine_name, inference=ran
            )
            features.set_origin(file, msgspec.json.encode(origin))
        return origin

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self._engine.device.close()


def _described(slide: TiledSlide, name: str) -> dict[str, object]:
    """The attributes that Trident gives `coords`."""
    image, tiling = slide.frame.image, slide.origin.tiling
    return {
        "name": printable(name),
        "patch_size": tiling.tile_px,
        "patch_size_level0": round(tiling.tile_px * tiling.tile_mpp / image.scale.mpp),
        "overlap": tiling.overlap_px,
        "level0_magnification": _MPP_AT_1X / image.scale.mpp,
        "target_magnification": _MPP_AT_1X / tiling.tile_mpp,
        "level0_width": image.slide.width,
        "level0_height": image.slide.height,
    }
