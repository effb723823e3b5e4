"""The neck of grow-s: from one map of transformer patches to a pyramid."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from growdet.models.blocks import AConv, Conv, Elan, SppElan, upsample


class PatchNeck(nn.Module):
    """Reads patch features and their affinities, and the pixels, whose edges are sharper.

    With three `inputs`, it also reads the maps that guides give.
    """

    def __init__(self, inputs: list[int], patch: int, width: int = 128) -> None:
        super().__init__()
        features, affinities, *guide = inputs
        fine = width // 2
        self.channels = [fine, width, width]
        self.strides = [patch // 2, patch, 2 * patch]
        self.drop = nn.Dropout2d(0.1)
        self.features = Conv(features, width)
        self.affinities = Conv(affinities, fine)
        self.middle = Elan(width + fine, width, width)
        self.coarse = nn.Sequential(AConv(width, width), SppElan(width, width), Elan(width, width, width))
        self.middle_out = Elan(2 * width, width, width)
        self.stem = nn.Sequential(Conv(3, 24, 4, 4), Conv(24, 32, 3, 2), Conv(32, 32, 3))
        # A patch knows where in it things are, so each quarter of it gets its own projection.
        self.quarters = nn.Sequential(Conv(2 * width + fine, 4 * 48), nn.PixelShuffle(2))
        self.fine_out = Elan(48 + 32, fine, fine)
        self.guide = None
        if guide:
            self.guide = nn.Sequential(
                nn.Conv2d(guide[0], fine, 3, padding=1), nn.SiLU(), nn.Conv2d(fine, 2 * width + fine, 1)
            )

    def forward(self, images: Tensor, features: list[Tensor]) -> list[Tensor]:
        patches = torch.cat([self.features(self.drop(features[0])), self.affinities(features[1])], 1)
        if self.guide:
            early, late = self.guide(features[2]).split([sum(self.channels[:2]), self.channels[1]], 1)
            patches = patches + early
        middle = self.middle(patches)
        coarse = self.coarse(middle)
        middle = self.middle_out(torch.cat([upsample(coarse), middle], 1))
        if self.guide:
            middle = middle + late
        rows, columns = middle.shape[2:]
        # At 16 pixels a patch, the stem's stride of 8 lands on half patches.
        edges = self.stem(F.interpolate(images - 0.5, (16 * rows, 16 * columns), mode="bilinear"))
        fine = self.fine_out(torch.cat([self.quarters(torch.cat([patches, middle], 1)), edges], 1))
        return [fine, middle, coarse]
