"""SAM 2.1, from `transformers`, at any input size."""

import json

import numpy as np
import torch
from safetensors.torch import load_file
from transformers import Sam2Config, Sam2Model

from growdet.models import hub
from growdet.models.device import PRECISIONS, Device
from growdet.structures import Floats, Pixels

REPO = "facebook/sam2.1-hiera-tiny"
PUBLISHED_SIDE = 1024  # pixels; prompts are given at this size, whatever the view's
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)

type Features = list[torch.Tensor]  # (views, channels, rows, columns) at strides 4, 8 and 16


def published_model() -> Sam2Model:
    """The checkpoint is the video model's. Its memory of earlier frames is left out."""
    settings = json.loads(hub.fetch(REPO, "config.json").read_bytes())
    parts = {key: settings[key] for key in ("vision_config", "prompt_encoder_config", "mask_decoder_config")}
    with torch.device("meta"):
        model = Sam2Model(Sam2Config(**parts))
    weights = load_file(hub.fetch(REPO, "model.safetensors"))
    model.load_state_dict({name: weights[name] for name in model.state_dict()}, assign=True)
    return model.eval()


class Sam:
    """`Sam2Model.forward` takes 1024 pixels alone, so this calls its parts. Threads may share it."""

    def __init__(self, device: Device) -> None:
        self.device, self.dtype = device, PRECISIONS[device.precision]
        self.model = model = device.place(published_model())
        # The prompt encoder stays in float32: bfloat16 would move a box's corner by pixels.
        model.vision_encoder.to(self.dtype)
        model.mask_decoder.to(self.dtype)
        # SAM's other masks are readings of an ambiguous click. Falling back on them makes a box's outline worse.
        model.mask_decoder.dynamic_multimask_via_stability = False

    @torch.inference_mode()
    def encode(self, views: list[Pixels]) -> Features:
        """The views are square and of one size, a multiple of 32."""
        images = self.device.images(views)
        mean, std = images.new_tensor([MEAN, STD])[..., None, None]
        fine, middle, coarse = self.model.vision_encoder((images - mean) / std).fpn_hidden_states
        decoder = self.model.mask_decoder
        coarse = coarse + self.model.no_memory_embedding.view(1, -1, 1, 1).to(self.dtype)
        return [decoder.conv_s0(fine), decoder.conv_s1(middle), coarse]

    @torch.inference_mode()
    def decode(self, features: Features, boxes: Floats) -> Floats:
        """(N, 4) boxes, in shares of a view's sides -> (N, rows, columns) logits over that view, at stride 4.

        The boxes are all in one view, or one is in each.
        """
        *finer, coarse = features
        count, cells, prompts = len(coarse), coarse.shape[-1], self.model.prompt_encoder
        corners = torch.as_tensor(boxes, dtype=torch.float32, device=coarse.device).view(count, -1, 4)
        sparse, _ = prompts(None, None, corners * PUBLISHED_SIDE - 0.5, None)
        centres = (torch.arange(cells, device=coarse.device) + 0.5) / cells
        grid = torch.stack(torch.meshgrid(centres, centres, indexing="xy"), -1)
        positions = self.model.shared_image_embedding(grid).permute(2, 0, 1).expand_as(coarse)
        logits, *_ = self.model.mask_decoder(
            image_embeddings=coarse,
            image_positional_embeddings=positions.to(self.dtype),
            sparse_prompt_embeddings=sparse,
            dense_prompt_embeddings=prompts.no_mask_embed.weight.view(1, -1, 1, 1).to(self.dtype),
            multimask_output=False,
            high_resolution_features=finer,
        )
        return np.asarray(logits.float().flatten(0, 2).cpu())
