"""Tensors, ops and autograd with PyTorch's signatures, computed by the Rust library.

Tensors are values: writing to a view does not change its parent, and is an error unless the view is then read.
`from_numpy` copies.
"""

from . import _cuda
from . import autograd as autograd
from . import fft as fft
from . import func as func
from . import linalg as linalg
from . import nn as nn
from . import special as special
from ._exchange import from_numpy as from_numpy
from ._exchange import is_tensor as is_tensor
from ._exchange import tensor as tensor
from ._native import *  # noqa: F403
from ._tree import Tree as Tree
from ._tree import tree as tree
from .autograd import enable_grad as enable_grad
from .autograd import no_grad as no_grad

_cuda.add_own_libraries()
