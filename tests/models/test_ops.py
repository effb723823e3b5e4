import pytest
import torch
from torchvision.ops import batched_nms

from growdet.models.ops import suppress


@pytest.mark.parametrize(("count", "limit"), [(0, 5), (1, 5), (150, 300), (900, 40), (900, 1000)])
def test_nms_equals_torchvisions(count, limit):
    torch.manual_seed(count + limit)
    corners, labels, scores = 60 * torch.rand(count, 2), torch.randint(3, (count,)), torch.rand(count)
    boxes = torch.cat([corners, corners + 10 + 20 * torch.rand(count, 2)], 1)
    assert suppress(boxes, scores, 0.5, limit, labels).equal(batched_nms(boxes, scores, labels, 0.5)[:limit])
