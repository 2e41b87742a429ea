#!/usr/bin/env python3
"""Fails if the public API breaks that of the commit in `.ci/api-baseline`, or of the commit given as an argument.

`cargo-semver-checks` compares each crate. It does not see through a re-export from another crate, which is all that the
facade has, so those are compared here. Neither sees a change in the type of an argument or a result.

The exit status is 3 if this clone lacks the baseline, so that nothing could be compared.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

TOOL, VERSION = "cargo-semver-checks", "0.51.0"
ROOT = Path(__file__).resolve().parent.parent
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")).resolve()
CRATES = ["tapegrad"] + [f"tapegrad_{name}" for name in ("tensor", "autograd", "io", "derive", "nn", "optim", "train")]
# Only what the others re-export from this one is public.
KERNELS = "tapegrad_cpu"

Json = dict[str, Any]


def install() -> Path:
    """Builds the tool once. Optimising it would take far longer than it saves."""
    root = TARGET / f"{TOOL}-{VERSION}"
    if not (root / "bin" / TOOL).exists():
        settings = [f"--config=profile.dev.{setting}" for setting in ("debug=false", 'package."*".opt-level=0')]
        command = ["cargo", "install", "--quiet", "--locked", "--debug", *settings, f"--root={root}"]
        subprocess.run([*command, f"{TOOL}@{VERSION}"], check=True)
    return root / "bin" / TOOL


def document(source: Path, scratch: Path, **environment: str) -> dict[str, Json]:
    """Rustdoc's JSON for each crate. The tool would make it too, but with a build of its own for each."""
    # The format is unstable. Unlocking it for rustdoc alone leaves the compiled dependencies as they are.
    rustdoc = scratch / "rustdoc"
    flags = "-Z unstable-options --output-format json --document-private-items --document-hidden-items"
    rustdoc.write_text(f'#!/bin/sh\nRUSTC_BOOTSTRAP=1 exec rustdoc "$@" {flags} --cap-lints allow\n')
    rustdoc.chmod(0o755)
    environment = {**os.environ, **environment, "RUSTDOC": str(rustdoc), "CARGO_TARGET_DIR": str(TARGET)}
    for stale in TARGET.glob("doc/tapegrad*.json"):
        stale.unlink()
    subprocess.run(["cargo", "doc", "--quiet", "--no-deps", "--lib"], cwd=source, env=environment, check=True)
    crates = {name: json.loads((TARGET / "doc" / f"{name}.json").read_text()) for name in [*CRATES, KERNELS]}

    exported = {origin for name in CRATES for _, origin in re_exports(crates[name])}
    kernels = crates[KERNELS]
    kept = [int(key) for key, item in kernels["paths"].items() if "::".join(item["path"]) in exported]
    kept = [key for key in kept if str(key) in kernels["index"]]
    assert kept, "the re-exports of the kernels were not found"
    kernels["index"][str(kernels["root"])]["inner"]["module"]["items"] = kept
    return crates


def re_exports(crate: Json, module: int | None = None, path: str = "") -> Iterator[tuple[str, str]]:
    """The public path and the origin of each item that comes from another crate."""
    for key in crate["index"][str(crate["root"] if module is None else module)]["inner"]["module"]["items"]:
        item = crate["index"][str(key)]
        if item["visibility"] != "public" or "doc(hidden)" in json.dumps(item["attrs"]):
            continue
        if "module" in item["inner"]:
            yield from re_exports(crate, key, f"{path}::{item['name']}")
        elif use := item["inner"].get("use"):
            target, origin = crate["index"].get(str(use["id"])), crate["paths"].get(str(use["id"]))
            if target and target["crate_id"] == 0 and "module" in target["inner"]:
                yield from re_exports(crate, use["id"], path if use["is_glob"] else f"{path}::{use['name']}")
            elif origin and origin["crate_id"] != 0:
                yield f"{path}::{use['name']}" + "::*" * use["is_glob"], "::".join(origin["path"])


def main(baseline: str, scratch: Path) -> int:
    archive = subprocess.run(["git", "archive", baseline], cwd=ROOT, capture_output=True)
    if archive.returncode:
        print(f"THE API WAS NOT CHECKED: this clone lacks the baseline {baseline!r}; try `git fetch --unshallow`")
        return 3
    (scratch / "source").mkdir()
    subprocess.run(["tar", "xm"], input=archive.stdout, cwd=scratch / "source", check=True)
    # Cargo keeps what a wrapper compiles apart, so the two trees share only their dependencies.
    old = document(scratch / "source", scratch, RUSTC_WORKSPACE_WRAPPER="env")
    new, tool, status = document(ROOT, scratch), install(), 0

    for name in [*CRATES, KERNELS]:
        print(f"-- {name}", flush=True)
        for lost in sorted(dict(re_exports(old[name])).keys() - dict(re_exports(new[name])).keys()):
            print(f"{name}{lost} is no longer exported")
            status = 1
        files = {"baseline": old[name], "current": new[name]}
        for side, crate in files.items():
            (scratch / side).write_text(json.dumps(crate))
        # Whatever the version numbers say, nothing may break.
        command = [str(tool), "semver-checks", "--release-type=minor"]
        result = subprocess.run([*command, *(f"--{side}-rustdoc={scratch / side}" for side in files)])
        status |= result.returncode != 0
    return status


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(main((sys.argv[1:] or [(ROOT / ".ci/api-baseline").read_text().strip()])[0], Path(folder)))
