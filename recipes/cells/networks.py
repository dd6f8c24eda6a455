"""The networks of nuclei. Each maps NCHW RGB from 0 to 255 to logits."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from recipes.cells.labels import OUTLINED_SETS, TEACHER_CLASSES
from recipes.layers import convolution, doubled
from recipes.teacher import WIDTHS, Teacher
from slidemeter.inference.manifest import SHAPE_MPP

MPP = 0.5
SIDE_PX = 192
CLASSES = "tumour", "lymphocyte", "stromal", "other"
EMBEDDING_SIZE = 12
# How far a core grows into the foreground, in µm and in pixels of a shape.
GROWTH_UM = 4.0
GROWTH_STEPS = round(GROWTH_UM / SHAPE_MPP)
# Classes and embeddings are given for cells of this side.
CELL_PX = 4
# Of the student: input sides are multiples of the first, and it sees the second beyond that.
STRIDE_PX = 16
REACH_PX = 75
# The grey that a student sees beyond an image's edge.
TISSUE_LEVEL = 170.0


class CellTeacher(Teacher):
    """Foreground, core and centre for each pixel, and `TEACHER_CLASSES` for each cell.

    The sets differ in how wide they draw a nucleus. Each learns an offset for that, so that the
    network need not tell them apart by their looks, and its own answer is their mean.
    """

    def __init__(self) -> None:
        super().__init__(SIDE_PX, len(TEACHER_CLASSES), CELL_PX, finest_px=2)
        self.outline_head = nn.Conv2d(WIDTHS[2], 4 * 3, 3, padding=1)
        self.widths = nn.Parameter(torch.zeros(len(OUTLINED_SETS) * 3))

    def maps(self, rgb: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The pixels' logits, the cells' logits, and the encoder's tokens."""
        tokens, levels = self.features(rgb)
        outlines = functional.pixel_shuffle(self.outline_head(levels[-1]), 2)
        return outlines.float(), self.logits(levels), tokens

    def offsets(self) -> Tensor:
        """(sets, 3). A last row of zeros serves the sets without outlines."""
        widths = 4 * self.widths.view(-1, 3)
        return functional.pad(widths - widths.mean(0), [0, 0, 0, 1])


class Trunk(nn.Module):
    """What both students share. Widths are multiples of 16, the channel block of AVX-512."""

    def __init__(self, fine: int = 32, middle: int = 64, coarse: int = 96, wide: int = 160) -> None:
        super().__init__()
        self.stem = convolution(3, fine, size=4, stride=2)
        self.to_middle = nn.Sequential(
            convolution(fine, middle, stride=2), convolution(middle, middle)
        )
        self.to_coarse = nn.Sequential(
            convolution(middle, coarse, stride=2), convolution(coarse, coarse)
        )
        self.to_wide = convolution(coarse, wide, stride=2)
        self.context = nn.Sequential(convolution(wide, wide), convolution(wide, wide))
        self.lift_wide = nn.Conv2d(wide, coarse, 1)
        self.decode_coarse = convolution(coarse, coarse)
        self.lift_coarse = nn.Conv2d(coarse, middle, 1)
        self.decode_middle = convolution(middle, middle)

    def features(self, rgb: Tensor) -> tuple[Tensor, Tensor]:
        """At a half and a quarter of the size."""
        fine = self.stem((rgb - TISSUE_LEVEL) * (1 / 64))
        middle = self.to_middle(fine)
        coarse = self.to_coarse(middle)
        wide = self.to_wide(coarse)
        coarse = self.decode_coarse(coarse + doubled(self.lift_wide(wide + self.context(wide))))
        return fine, self.decode_middle(middle + doubled(self.lift_coarse(coarse)))


class NucleusNet(Trunk):
    """Foreground and core for each pixel; `CLASSES` and an embedding for each cell."""

    def __init__(self) -> None:
        super().__init__()
        self.lift_middle = nn.Conv2d(64, 32, 1)
        self.decode_fine = convolution(32, 16)
        self.outline_head = nn.Conv2d(16, 4 * 2, 3, padding=1)
        self.describe = nn.Sequential(nn.Conv2d(64, 64, 1), nn.ReLU())
        self.cell_head = nn.Conv2d(64, len(CLASSES) + EMBEDDING_SIZE, 1)

    def forward(self, rgb: Tensor) -> tuple[Tensor, Tensor]:
        fine, middle = self.features(rgb)
        fine = self.decode_fine(fine + doubled(self.lift_middle(middle)))
        outlines = functional.pixel_shuffle(self.outline_head(fine), 2)
        return outlines, self.cell_head(self.describe(middle))


class LymphocyteNet(Trunk):
    """For each cell: a nucleus's centre, then `CLASSES`."""

    def __init__(self) -> None:
        super().__init__()
        self.describe = nn.Sequential(nn.Conv2d(64, 64, 1), nn.ReLU())
        self.point_head = nn.Conv2d(64, 1 + len(CLASSES), 1)

    def forward(self, rgb: Tensor) -> Tensor:
        logits: Tensor = self.point_head(self.describe(self.features(rgb)[1]))
        return logits
