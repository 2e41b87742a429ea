"""The functions of `torch.nn.functional`."""

from .._native import _namespace

globals().update(_namespace("functional"))
