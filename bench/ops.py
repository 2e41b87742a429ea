#!/usr/bin/env python3
"""Times each case of ops.txt in tapegrad and in PyTorch, forward and backward, and prints a Markdown table.

Both run the same Python text, so the `tapegrad` package must be installed from a release build. They take turns,
each in its own process. A time is the median call of the side's best round.
"""

import argparse
import importlib
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from compare import KEEP_MEMORY

SIDES = {"tapegrad": {}, "torch": KEEP_MEMORY}
SECONDS_PER_CASE = 0.03
Times = dict[str, list[float | None]]


def cases(patterns: list[str]) -> list[str]:
    lines = (Path(__file__).parent / "ops.txt").read_text().splitlines()
    wanted = (line for line in lines if not patterns or any(pattern in line for pattern in patterns))
    return [line for line in wanted if line and not line.startswith("#")]


def vocabulary(lib: Any) -> dict[str, Any]:
    """The names that cases may use."""

    def spd(*shape: int) -> Any:
        x = lib.randn(*shape, shape[-1])
        return x @ x.transpose(-1, -2) / shape[-1] + lib.eye(shape[-1])

    return {
        "T": lib,
        "F": lib.nn.functional,
        "r": lambda *shape: lib.randn(*shape),
        "u": lambda *shape: lib.rand(*shape) * 0.8 + 0.1,
        "i": lambda high, *shape: lib.randint(0, high, shape),
        "nhwc": lambda n, c, h, w: lib.randn(n, h, w, c).permute(0, 3, 1, 2),
        "spd": spd,
    }


def microseconds(call: Callable[[], object]) -> float:
    call()
    times: list[float] = []
    while len(times) < 5 or (len(times) < 200 and sum(times) < SECONDS_PER_CASE):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return 1e6 * statistics.median(times)


def measure(lib: Any, case: str) -> list[float | None]:
    """The times of the forward pass and, if there is one, of the backward pass."""
    call, _, arguments = case.rpartition("|")
    names = vocabulary(lib)
    inputs = eval(f"[{arguments}]", names)
    function = eval(f"lambda {', '.join('abcd'[: len(inputs)])}: {call}", names)
    forward = microseconds(lambda: function(*inputs))
    leaves = [x.requires_grad_() for x in inputs if x.is_floating_point() or x.is_complex()]
    output = function(*inputs)
    if not output.requires_grad:
        return [forward, None]
    seed = output.detach() * 0.5
    return [forward, microseconds(lambda: lib.autograd.grad(output, leaves, seed, True, allow_unused=True))]


def run_side(side: str, patterns: list[str]) -> Times:
    command = [sys.executable, __file__, "--side", side, "--", *patterns]
    times: Times = json.loads(subprocess.check_output(command, env=os.environ | SIDES[side]))
    return times


def print_table(rounds: dict[str, list[Times]], above: float) -> None:
    print("| Call | Inputs | Pass | tapegrad, µs | PyTorch, µs | Ratio |\n| --- | --- | --- | --- | --- | --- |")
    ratios = []
    for case in rounds["torch"][0]:
        for index, direction in enumerate(["forward", "backward"]):
            ours, theirs = ([time for times in rounds[side] if (time := times[case][index])] for side in SIDES)
            if ours and theirs:
                ratios.append(min(ours) / min(theirs))
                if ratios[-1] > above:
                    print(f"| {case} | {direction} | {min(ours):.0f} | {min(theirs):.0f} | {ratios[-1]:.2f} |")
    slower, slow = (sum(ratio > bound for ratio in ratios) for bound in (1, 1.5))
    print(f"\nOf {len(ratios)} times, {slower} are above PyTorch's, and {slow} above 1.5 times it.", end=" ")
    print(f"The geometric mean of the ratios is {statistics.geometric_mean(ratios):.2f}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("patterns", nargs="*", help="time only the cases that contain one of these")
    parser.add_argument("--rounds", type=int, default=3, help="how many turns each side gets")
    parser.add_argument("--above", type=float, default=0, help="list only ratios above this")
    parser.add_argument("--side", choices=list(SIDES), help=argparse.SUPPRESS)
    args = parser.parse_intermixed_args()
    if not (chosen := cases(args.patterns)):
        parser.error(f"no case contains any of {args.patterns}")
    if args.rounds < 1:
        parser.error(f"--rounds must be at least 1, but is {args.rounds}")
    if args.side:
        lib = importlib.import_module(args.side)
        # The system takes a moment to spread new threads over the cores.
        start = time.perf_counter()
        while time.perf_counter() < start + 0.5:
            lib.ones(1_000_000).exp()
        return print(json.dumps({case: measure(lib, case) for case in chosen}))
    rounds: dict[str, list[Times]] = {side: [] for side in SIDES}
    for _ in range(args.rounds):
        for side in SIDES:
            rounds[side].append(run_side(side, args.patterns))
    print_table(rounds, args.above)


if __name__ == "__main__":
    main()
