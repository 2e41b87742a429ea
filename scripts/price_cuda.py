#!/usr/bin/env python3
"""Estimates the time of a step on an H100, with no GPU, and reads the machine code of its kernels.

    scripts/price_cuda.py [--limit MILLISECONDS] PROGRAM [ITS ARGUMENTS ...]

The program runs on the stand-in for the driver, which counts each launch's instructions and bytes on a few of its
blocks. A step is all between two waits for the device, and the last is priced. Each launch costs what its arithmetic
or its memory traffic takes, whichever is longer, at the rates below. Latency, occupancy and the host are left out.

With --limit it fails if the step takes longer, or if a kernel that matters spills registers or is far above its floor,
which is the time of its memory traffic.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

SCRIPTS = Path(__file__).resolve().parent

# 132 multiprocessors issue for 128 lanes each at 1.755 GHz. Stalls are taken to cost a quarter of that.
INSTRUCTIONS_PER_SECOND = 132 * 128 * 1.755e9 * 0.75
# What a plain copy reaches, of a nominal 3.35 TB/s.
BYTES_PER_SECOND = 2.7e12
LEAST_SECONDS = 2e-6
# Assumed for NVIDIA's libraries in half precision, of a nominal 989 TFLOP/s. Attention's is for heads of 64.
OPERATIONS_PER_SECOND = {"product": 6.5e14, "convolution": 4e14, "attention": 2.5e14}
SLOWER_THAN_HALF = {"bf16": 1, "f16": 1, "tf32": 2, "f32": 15, "f64": 15}
# How far above its floor a kernel may be, if it takes more than this share of the step.
ALLOWED_RATIO = 1.3
NOTABLE_SHARE = 0.002

Event = dict[str, Any]


@dataclass
class Row:
    """All launches of one kernel of ours, or all calls of one kind to a library."""

    calls: int = 0
    seconds: float = 0
    floor: float = 0
    bytes_moved: int = 0
    # The time spent in each compiled variant, by launches that are too large to cost only their overhead.
    modules: dict[int, float] = field(default_factory=lambda: defaultdict(float))

    def add(self, event: Event) -> None:
        floor = max(event["bytes"] / BYTES_PER_SECOND, LEAST_SECONDS)
        if event["kind"] == "kernel":
            seconds = max(event["instructions"] / INSTRUCTIONS_PER_SECOND, floor)
            if seconds > LEAST_SECONDS:
                self.modules[event["module"]] += seconds
        else:
            rate = OPERATIONS_PER_SECOND[event["kind"]] / SLOWER_THAN_HALF[event["dtype"]]
            seconds = max(event["operations"] / rate, floor)
        self.calls += 1
        self.seconds += seconds
        self.floor += floor
        self.bytes_moved += event["bytes"]


@dataclass
class MachineCode:
    registers: int
    spills: bool
    has_16_byte_accesses: bool


def last_step(trace: Path) -> list[Event]:
    steps: list[list[Event]] = [[]]
    for event in map(json.loads, trace.read_text().splitlines()):
        if event["kind"] == "wait":
            steps.append([])
        else:
            steps[-1].append(event)
    return next(step for step in reversed(steps) if step)


def name_of(event: Event) -> str:
    if event["kind"] != "kernel":
        return f"{event['kind']} ({event['dtype']})"
    # A mangled name is preceded by its length.
    found = re.search(r"(\d+)(kernel_.*)", event["symbol"])
    assert found, event["symbol"]
    return found[2][: int(found[1])].removeprefix("kernel_")


def assemble(ptx: Path, tools: Path) -> MachineCode:
    cubin = ptx.with_suffix(".cubin")
    command: list[str | Path] = [tools / "ptxas", "--verbose", "--gpu-name=sm_90", "--output-file", cubin, ptx]
    report = subprocess.run(command, check=True, capture_output=True, text=True).stderr
    sass = subprocess.check_output([tools / "nvdisasm", "--print-code", cubin], text=True)
    return MachineCode(
        registers=max(map(int, re.findall(r"Used (\d+) registers", report))),
        spills=any(map(int, re.findall(r"(\d+) bytes spill stores", report))),
        has_16_byte_accesses=bool(re.search(r"\b(LDG?|STG?)\.E[.\w]*\.128", sass)),
    )


def report(step: list[Event], folder: Path) -> tuple[float, list[str]]:
    """Prints the table, and returns the step's milliseconds and the kernels that fall short."""
    tools = Path(subprocess.check_output([SCRIPTS / "fetch-nvidia", "assembler"], text=True).strip())
    rows: dict[str, Row] = defaultdict(Row)
    for event in step:
        if "bytes" in event:
            rows[name_of(event)].add(event)
    total = sum(row.seconds for row in rows.values())

    print("| Work | Calls | Estimated ms | Over its floor | GB | Most registers | Time with 16-byte accesses |")
    print("|---" * 7 + "|")
    shortfalls = []
    for name, row in sorted(rows.items(), key=lambda item: -item[1].seconds):
        ratio = registers = wide = ""
        if row.modules:
            codes = {module: assemble(folder / f"{module}.ptx", tools) for module in row.modules}
            spills = any(code.spills for code in codes.values())
            wide_seconds = sum(row.modules[module] for module, code in codes.items() if code.has_16_byte_accesses)
            ratio = f"{row.seconds / row.floor:.2f}"
            registers = str(max(code.registers for code in codes.values())) + (", spills" if spills else "")
            wide = f"{wide_seconds / sum(row.modules.values()):.0%}"
            if row.seconds > NOTABLE_SHARE * total and (spills or row.seconds > ALLOWED_RATIO * row.floor):
                shortfalls.append(name)
        figures = f"{row.calls} | {1e3 * row.seconds:.2f} | {ratio} | {row.bytes_moved / 1e9:.2f}"
        print(f"| {name} | {figures} | {registers} | {wide} |")

    graphs, updates = (sum(event["kind"] == kind for event in step) for kind in ("graph", "update"))
    print(f"\nAn estimated {1e3 * total:.1f} ms in {sum(row.calls for row in rows.values())} calls.")
    if graphs:
        print(f"Graphs launched: {graphs}, with {updates} nodes given new arguments.")
    return 1e3 * total, shortfalls


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--limit", type=float, metavar="MILLISECONDS")
    parser.add_argument("command", nargs=argparse.REMAINDER)
    args = parser.parse_args()
    if not args.command:
        parser.error("name a program")

    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"STAND_IN_TRACE": folder}
        subprocess.run([SCRIPTS / "stand-in", *args.command], env=environment, check=True, stdout=subprocess.DEVNULL)
        milliseconds, shortfalls = report(last_step(Path(folder, "trace.jsonl")), Path(folder))
    if args.limit is not None and milliseconds > args.limit:
        sys.exit(f"that is above the limit of {args.limit} ms")
    if args.limit is not None and shortfalls:
        sys.exit(f"these spill, or take over {ALLOWED_RATIO} times their floor: {', '.join(shortfalls)}")


if __name__ == "__main__":
    main()
