"""A pretrained MobileNet, a light top-down neck and three YOLOv3 heads."""

import timm
import torch
from torch import Tensor, nn

from rtyolo.errors import ModelError, first_line
from rtyolo.train.options import BACKBONES

STRIDES = (32, 16, 8)
WIDTHS = (192, 128, 64)
ANCHORS_A_HEAD = 3

FROZEN_STAGES = 3
"""Up to stride 8. These cost the most to train, and what they learnt on ImageNet already suits."""


class Network(nn.Module):
    """Takes RGB from 0 to 1 and returns the raw heads, coarsest first."""

    def __init__(self, backbone: str, classes: int, *, pretrained: bool) -> None:
        super().__init__()
        try:
            base = timm.create_model(BACKBONES[backbone], pretrained=pretrained)
        except Exception as error:  # timm passes on whatever its download client raises
            raise ModelError(
                f"can't fetch the pretrained {backbone} (--from-scratch needs none): {first_line(error)}"
            ) from None
        for name in ("mean", "std"):
            self.register_buffer(name, torch.tensor(base.pretrained_cfg[name]).view(1, 3, 1, 1))
        self.early = nn.Sequential(base.conv_stem, base.bn1, *base.blocks[:FROZEN_STAGES])
        self.middle, self.late = base.blocks[FROZEN_STAGES:5], base.blocks[5:]
        for stage in (self.middle[0], self.late[0]):
            stage[0].conv_dw = _Halving(stage[0].conv_dw)
        with torch.no_grad():
            depths = [features.shape[1] for features in self.eval()._features(torch.zeros(1, 3, 64, 64))]

        self.laterals = nn.ModuleList(map(_pointwise, depths, WIDTHS))
        self.narrowers = nn.ModuleList(map(_pointwise, WIDTHS, WIDTHS[1:]))
        self.mixers = nn.ModuleList(nn.Sequential(*_separable(width), *_separable(width)) for width in WIDTHS)
        self.heads = nn.ModuleList(
            _head(width, stride, classes) for width, stride in zip(WIDTHS, STRIDES, strict=True)
        )

    def freeze_costly_layers(self) -> None:
        """The early stages, and 5x5 filters, whose gradient alone takes a third of a CPU's step."""
        self.early.requires_grad_(False)
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d) and layer.kernel_size == (5, 5):
                layer.requires_grad_(False)

    def train(self, mode: bool = True) -> "Network":
        super().train(mode)
        self.early.train(mode and self.early[0].weight.requires_grad)
        return self

    def _features(self, pictures: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        fine = self.early((pictures - self.mean) / self.std)
        middle = self.middle(fine)
        return self.late(middle), middle, fine

    def forward(self, pictures: Tensor) -> list[Tensor]:
        outputs = []
        above = None
        for level, features in enumerate(self._features(pictures)):
            merged = self.laterals[level](features)
            if above is not None:
                merged = merged + nn.functional.interpolate(
                    self.narrowers[level - 1](above), scale_factor=2.0
                )
            above = merged + self.mixers[level](merged)
            outputs.append(self.heads[level](above))
        return outputs


class _Halving(nn.Module):
    """A depthwise convolution of stride 2. A CPU trains it ten times faster as stride 1, thinned out."""

    def __init__(self, strided: nn.Conv2d) -> None:
        super().__init__()
        self.strided = strided

    def forward(self, features: Tensor) -> Tensor:
        layer = self.strided
        if not self.training or features.is_cuda:
            return layer(features)
        dense = nn.functional.conv2d(features, layer.weight, padding=layer.padding, groups=layer.groups)
        return dense[..., ::2, ::2].contiguous(memory_format=torch.channels_last)


def _pointwise(depth: int, width: int) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(depth, width, 1, bias=False), nn.BatchNorm2d(width), nn.ReLU(inplace=True))


def _separable(width: int) -> nn.Sequential:
    depthwise = nn.Conv2d(width, width, 3, padding=1, groups=width, bias=False)
    return nn.Sequential(depthwise, *_pointwise(width, width))


def _head(width: int, stride: int, classes: int) -> nn.Sequential:
    last = nn.Conv2d(width, ANCHORS_A_HEAD * (5 + classes), 1)
    nn.init.normal_(last.weight, std=0.01)
    # Start from the true odds, so that the first steps aren't spent learning that most cells are empty.
    bias = last.bias.detach().view(ANCHORS_A_HEAD, -1).zero_()
    bias[:, 4] = torch.logit(torch.tensor(0.02 * (stride / 32) ** 2))
    bias[:, 5:] = torch.logit(torch.tensor(1 / (classes + 1)))
    return nn.Sequential(*_separable(width), last)
