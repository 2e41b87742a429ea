"""The functional part of `torch.nn`. Modules are written in Rust."""

from . import functional as functional
