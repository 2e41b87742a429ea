"""The functions of `torch.linalg`."""

from ._native import _namespace

globals().update(_namespace("linalg"))
