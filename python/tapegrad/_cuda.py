"""Tells the Rust library where this interpreter's environment has NVIDIA's libraries."""

import sys
from importlib.util import find_spec
from pathlib import Path

from ._native import _add_cuda_folder


def add_own_libraries() -> None:
    """Adds the folders of NVIDIA's wheels and of conda's packages, which no variable names before activation."""
    wheels = find_spec("nvidia")
    for package in (wheels.submodule_search_locations if wheels else None) or ():
        for folder in sorted(Path(package).glob("*/lib")):
            _add_cuda_folder(str(folder))
    if Path(sys.prefix, "conda-meta").is_dir():
        _add_cuda_folder(str(Path(sys.prefix, "lib")))
