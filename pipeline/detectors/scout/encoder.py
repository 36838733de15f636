"""The first blocks of CLIP's ViT-B/16 image encoder (Radford et al. 2021), frozen."""

from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors import safe_open
from torch import Tensor, nn

INPUT_SIZE = 224
_PATCH_SIZE = 16
_WIDTH = 768
_HEAD_COUNT = 12
_MLP_WIDTH = 3072
_BLOCK_COUNT = 10  # of 12: the last two describe the subject more than how the image was made
_CLASS_BLOCKS = slice(6, 10)  # blocks that give the class token's activations inside their MLP
_MEAN_BLOCKS = slice(3, 9)  # blocks that give the mean of the tokens that enter their MLP
FEATURE_COUNT = 4 * _MLP_WIDTH + 6 * _WIDTH


class Attention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.in_proj_weight = nn.Parameter(torch.empty(3 * _WIDTH, _WIDTH))
        self.in_proj_bias = nn.Parameter(torch.empty(3 * _WIDTH))
        self.out_proj = nn.Linear(_WIDTH, _WIDTH)

    def forward(self, tokens: Tensor, query_count: int) -> Tensor:
        """Return the attention output of the first `query_count` tokens."""
        projected = F.linear(tokens, self.in_proj_weight, self.in_proj_bias)
        query, key, value = projected.unflatten(2, (3, _HEAD_COUNT, -1)).permute(2, 0, 3, 1, 4)
        attended = F.scaled_dot_product_attention(query[:, :, :query_count], key, value)
        return self.out_proj(attended.transpose(1, 2).flatten(2))


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.ln_1, self.attn, self.ln_2 = nn.LayerNorm(_WIDTH), Attention(), nn.LayerNorm(_WIDTH)
        self.mlp = nn.ModuleDict(
            {"c_fc": nn.Linear(_WIDTH, _MLP_WIDTH), "c_proj": nn.Linear(_MLP_WIDTH, _WIDTH)}
        )

    def forward(self, tokens: Tensor, query_count: int) -> tuple[Tensor, Tensor, Tensor]:
        """Return the tokens, the MLP activations of the class token, and the mean MLP input."""
        tokens = tokens[:, :query_count] + self.attn(self.ln_1(tokens), query_count)
        normalised = self.ln_2(tokens)
        hidden = self.mlp["c_fc"](normalised)
        hidden = F.silu(1.702 * hidden) / 1.702  # CLIP's approximation of GELU
        return tokens + self.mlp["c_proj"](hidden), hidden[:, 0].clone(), normalised.mean(1)


class Encoder(nn.Module):
    """Maps normalised squares to activations of the middle blocks."""

    def __init__(self, checkpoint: Path) -> None:
        super().__init__()
        with torch.device("meta"):  # the names are those of OpenCLIP's checkpoint
            self.conv1 = nn.Conv2d(3, _WIDTH, _PATCH_SIZE, _PATCH_SIZE, bias=False)
            self.class_embedding = nn.Parameter(torch.empty(_WIDTH))
            self.positional_embedding = nn.Parameter(
                torch.empty((INPUT_SIZE // _PATCH_SIZE) ** 2 + 1, _WIDTH)
            )
            self.ln_pre = nn.LayerNorm(_WIDTH)
            self.transformer = nn.ModuleDict(
                {"resblocks": nn.ModuleList(Block() for _ in range(_BLOCK_COUNT))}
            )
        with safe_open(checkpoint, "pt") as file:
            weights = {name: file.get_tensor(f"visual.{name}") for name in self.state_dict()}
        self.load_state_dict(weights, assign=True)
        self.requires_grad_(False)

    def forward(self, squares: Tensor, bfloat16: bool = False) -> Tensor:
        """`bfloat16` applies to the matrix products; the residual stream keeps its dtype."""
        patches = self.conv1(squares).flatten(2).transpose(1, 2)
        tokens = torch.cat([self.class_embedding.expand(len(patches), 1, -1), patches], 1)
        tokens, class_activations, token_means = (
            self.ln_pre(tokens + self.positional_embedding),
            [],
            [],
        )
        with torch.autocast(squares.device.type, torch.bfloat16, enabled=bfloat16):
            for depth, block in enumerate(self.transformer["resblocks"].children(), 1):
                # Only the class token of the last block is used.
                tokens, hidden, mean = block(
                    tokens, 1 if depth == _BLOCK_COUNT else tokens.shape[1]
                )
                class_activations.append(hidden)
                token_means.append(mean)
        return torch.cat([*class_activations[_CLASS_BLOCKS], *token_means[_MEAN_BLOCKS]], 1)
