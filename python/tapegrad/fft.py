"""The functions of `torch.fft`."""

from ._native import _namespace

globals().update(_namespace("fft"))
