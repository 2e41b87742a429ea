"""The functions of `torch.special`."""

from ._native import _namespace

globals().update(_namespace("special"))
