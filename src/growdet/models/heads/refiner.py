"""The refiner: a small network that moves a box's sides onto the object's edges, from the pixels around it.

The locator sees patches, and learns from the few views that there is time to encode. A crop needs no encoding, so
the refiner learns from any number of shifted, turned and tinted ones.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from growdet.models.blocks import Conv
from growdet.models.ops import box_sides
from growdet.structures import Target

CROP = 24  # side in pixels. Each is the mean of four samples.
CONTEXT = 1.5  # a crop's sides over its box's
UNIT = 0.1  # of the network's output, as a share of the box's side
JITTER = 0.08  # the usual error of a side in training, as such a share
EVEN_SIDE = 70  # pixels. A crop of a larger box loses detail that the locator has, so it counts for less.
CROPS_A_STEP = 16, 56  # for large objects and for small ones


def _trust(boxes: Tensor) -> Tensor:
    """(K,) the share of its correction that each box gets."""
    sides = box_sides(boxes)
    return 1 / (1 + sides[:, 0] * sides[:, 1] / EVEN_SIDE**2)


def _crops(image: Tensor, boxes: Tensor) -> Tensor:
    """(3, H, W) and (K, 4) -> (K, 3, CROP, CROP)."""
    steps = CONTEXT * ((torch.arange(2 * CROP, device=boxes.device) + 0.5) / (2 * CROP) - 0.5)
    offsets = torch.stack(torch.meshgrid(steps, steps, indexing="ij")[::-1], -1)
    places = (boxes[:, None, None, :2] + boxes[:, None, None, 2:]) / 2 + box_sides(boxes)[
        :, None, None, :2
    ] * offsets
    grid = torch.stack([places[..., 0] / image.shape[2], places[..., 1] / image.shape[1]], -1) * 2 - 1
    strip = F.grid_sample(
        image[None], grid.reshape(1, -1, 2 * CROP, 2), padding_mode="border", align_corners=False
    )
    return F.avg_pool2d(strip, 2).reshape(3, -1, CROP, CROP).transpose(0, 1)


def _examples(image: Tensor, truths: Tensor) -> tuple[Tensor, Tensor]:
    """Crops of boxes that are a little off, in one of the eight poses, and the corrections that they need."""
    spread = JITTER * (0.4 + torch.rand_like(truths[:, :1]))
    boxes = truths + torch.randn_like(truths).clamp(-2.5, 2.5) * spread * box_sides(truths)
    crops, shifts = _crops(image, boxes), (truths - boxes) / box_sides(boxes) / UNIT
    for _ in range(int(torch.randint(4, ()))):
        crops, shifts = crops.rot90(1, (2, 3)), shifts[:, [1, 2, 3, 0]] * shifts.new_tensor([1, -1, 1, -1])
    if torch.rand(()) < 0.5:
        crops, shifts = crops.transpose(2, 3), shifts[:, [1, 0, 3, 2]]
    return crops * (1 + 0.1 * torch.randn_like(crops[:, :, :1, :1])), shifts


class Refiner(nn.Module):
    def __init__(self, width: int = 16) -> None:
        super().__init__()
        last = nn.Conv2d(128, 4, 1)
        self.layers = nn.Sequential(
            Conv(3, width, 3),
            Conv(width, 2 * width, 3, 2),
            Conv(2 * width, 2 * width, 3),
            Conv(2 * width, 3 * width, 3, 2),
            Conv(3 * width, 3 * width, 3),
            Conv(3 * width, 128, CROP // 4),
            last,
        )
        for parameter in last.parameters():  # untrained, it changes nothing
            nn.init.zeros_(parameter)

    def _shifts(self, crops: Tensor) -> Tensor:
        crops = crops - crops.mean((1, 2, 3), keepdim=True)
        crops = crops / (crops.square().mean((1, 2, 3), keepdim=True).sqrt() + 0.05)
        return self.layers(crops.contiguous(memory_format=torch.channels_last)).flatten(1).float()

    def forward(self, image: Tensor, boxes: Tensor) -> Tensor:
        """(3, H, W) and (K, 4) -> (K, 4)."""
        padded = torch.cat([boxes, boxes.new_ones(1, 4)])  # not every engine can convolve an empty batch
        shifts = self._shifts(_crops(image, padded))[:-1].clamp(-4, 4)
        return boxes + _trust(boxes)[:, None] * UNIT * shifts * box_sides(boxes)

    def loss(self, images: Tensor, targets: Sequence[Target]) -> Tensor:
        objects = [torch.as_tensor(each.boxes.objects.xyxy, device=images.device) for each in targets]
        every = torch.cat(objects)
        if not len(every):
            return images.new_zeros(())
        owners = torch.arange(len(objects)).repeat_interleave(torch.tensor([len(each) for each in objects]))
        trust, (fewest, most) = _trust(every).cpu(), CROPS_A_STEP
        drawn = trust.multinomial(round(fewest + (most - fewest) * float(trust.mean())), replacement=True)
        parts = [_examples(images[at], every[drawn[owners[drawn] == at]]) for at in owners[drawn].unique()]
        crops, shifts = map(torch.cat, zip(*parts, strict=True))
        return F.smooth_l1_loss(self._shifts(crops), shifts, beta=0.1)
