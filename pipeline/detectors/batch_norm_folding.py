"""Folds batch norms into convolutions, for inference."""

from itertools import pairwise

from torch import nn


def fold_batch_norms(network: nn.Module) -> None:
    """Merge each batch norm into the preceding convolution, in place.

    Each module of `network` must run its children in the order of their registration.
    """
    for block in list(network.modules()):
        for (name, layer), (next_name, next_layer) in pairwise(list(block.named_children())):
            if type(layer) is nn.Conv2d and type(next_layer) is nn.BatchNorm2d:
                setattr(block, name, nn.utils.fuse_conv_bn_eval(layer, next_layer))
                setattr(block, next_name, nn.Identity())
