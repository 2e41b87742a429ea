#!/usr/bin/env python3
"""Writes the table of names in docs/ops.md from the list of ops that tapegrad owes, `ops.tsv`, and from the output of
`cargo doc`. The tables of calls above it are edited by hand, and `other_libraries.rs` tests them.

With `--check` it needs no list: it fails if the page names something that the documentation does not have.
"""

import csv
import os
import re
import sys
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).parent.parent
PAGE = ROOT / "docs" / "ops.md"
LIST = Path(os.environ.get("TAPEGRAD_SHARED", ROOT.parent / "shared")) / "ops.tsv"
DOCS = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")) / "doc" / "tapegrad"

HEADING = "## Names\n"
HEAD = """
Each row is an op of tapegrad, with its in-place form where another library has one, and the names that the other
libraries use for it. A bare name is a method of `Tensor`. The output form of every op is `out.assign(..)`.
`scripts/ops_page.py` writes this table; the API documentation has many more ops.

| tapegrad | In place | Elsewhere | Notes |
|---|---|---|---|
"""

# Where the list's name for what provides an op is not simply a method of `Tensor`.
PROVIDERS = {
    "backward": "`Autograd::backward`",
    "broadcast_shapes": "The function ops::broadcast_shapes",
    "clone": "`copy`",
    "device, to": "`device`, `to`",
    "Device::synchronize": "`Device::synchronize`",
    "fill": "`fill_`",
    "from_storage, data_ptr, shares_storage": "`from_storage`, `data_ptr`, `shares_storage`",
    "grad": "`Gradients::wrt`, `Gradients::wrt_all`",
    "index": "`at`, `set`",
    "is_tensor": "Python's is_tensor",
    "MmapStorage": "`MmapStorage::tensor`",
    "numpy": "Python's Tensor.numpy",
    "operators": "Rust's operators",
    "Param": "`Param::new`",
    "QTensor": "`QTensor::quantize`, `QTensor::dequantize`, `QTensor::matmul_t`, `QTensor::format`",
    "requires_grad": "`Autograd::requires_grad`",
    "set_printoptions": "The function set_printoptions",
    "SparseTensor": "`add_sparse`, `sparse_addmm`, `SparseTensor::matmul`, `SparseTensor::mul_sparse`",
    "tensor": "`new`, `from_slice`",
    "to_torch": "Python's Tensor.to_torch",
    "tolist": "`to_vec`, `SparseTensor::values`",
    "Tree": "`Tree::leaf`, `Tree::subtree`",
    "Vec<Tensor>": "A Vec of tensors",
    "where": "`where_cond`",
    "zero": "`zero_`",
}


def documented() -> set[str]:
    """Every method, as `Type::name`."""
    pages = [page for page in DOCS.rglob("*.html") if page.name.startswith(("struct.", "trait."))]
    methods = ((page, name) for page in pages for name in re.findall(r'id="(?:ty)?method\.(\w+)"', page.read_text()))
    return {f"{page.name.split('.')[1]}::{name}" for page, name in methods}


def qualified(name: str) -> str:
    return name if "::" in name else f"Tensor::{name}"


def differing(calls: str) -> dict[str, list[str]]:
    """For each name in the tables of calls, the libraries in which it differs."""
    libraries = defaultdict(list)
    for section in calls.split("\n### ")[1:]:
        for name in dict.fromkeys(re.findall(r"^\| `(\w+?)_?\(", section, re.MULTILINE)):
            libraries[name].append(section.partition("\n")[0])
    return libraries


def notes_on(rows: list[dict[str, str]], libraries: dict[str, list[str]]) -> str:
    """The list's notes, and a link for each name that differs."""
    notes = [row["note"] for row in rows if row["note"]]
    for name in (row["name"] for row in rows if row["name"] in libraries):
        links = " and ".join(f"[{library}](#{library.lower()})" for library in libraries[name])
        notes.append(f"{name} differs in {links}")
    return "; ".join(dict.fromkeys(notes)).replace("|", r"\|")


def write(known: set[str]) -> None:
    calls = PAGE.read_text().partition(HEADING)[0]
    libraries = differing(calls)
    rows = defaultdict(list)
    with LIST.open() as lines:
        for row in csv.DictReader(lines, delimiter="\t"):
            provider = row["provided by"]
            rows[PROVIDERS.get(provider, f"`{provider.split('.')[-1]}`")].append(row)
    table = ""
    for ours, theirs in sorted(rows.items(), key=lambda item: item[0].strip("`").lower()):
        name = ours.strip("`")
        if qualified(name) not in known and qualified(name + "_") in known:
            name, ours = name + "_", f"`{name}_`"
        in_place = ""
        if any("in-place" in row["extra forms"] for row in theirs) and not name.endswith("_"):
            in_place = f"`{name}_`" if qualified(name + "_") in known else "Assign the result"
        others = ", ".join(row["name"].replace("__", r"\_\_") for row in theirs if row["name"] != name)
        table += f"| {ours} | {in_place} | {others} | {notes_on(theirs, libraries)} |\n"
    PAGE.write_text(calls + HEADING + HEAD + table)


def main() -> None:
    known = documented()
    if "--check" not in sys.argv:
        write(known)
    lines = PAGE.read_text().partition(HEADING)[2].splitlines()
    cells = [cell for line in lines if line.startswith("| ") for cell in line.split("|")[1:3]]
    if missing := [name for name in re.findall(r"`(.+?)`", " ".join(cells)) if qualified(name) not in known]:
        sys.exit(f"{PAGE} names what does not exist: {', '.join(missing)}")


if __name__ == "__main__":
    main()
