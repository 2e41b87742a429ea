#!/usr/bin/env python3
"""Prices the inner loops of the Arm kernels with llvm-mca, since an emulator cannot time them.

    price_arm_loops.py PROGRAM

PROGRAM is an optimised aarch64 program with its symbols. This finds the loops of the CPU kernels that keep a full tile
of accumulators, and prints their use of the stack and the share of a core's multiply-add rate that they reach. That is
an estimate: llvm-mca assumes that every load hits the cache. It fails if a loop spills, or is below the target.
"""

import re
import subprocess
import sys
from collections.abc import Iterator
from functools import cache

LLVM = "22"
CORES = ["apple-m1", "neoverse-v2", "neoverse-n1"]
# The last is only shown. Its model issues three operations a cycle, which leaves one for all loads and counting.
JUDGED = 2
FEATURES = "+dotprod,+bf16,+fullfp16"
TARGET = 0.85
# The accumulators of a full tile. Smaller tiles do only the edges of a product.
TILE = 24
MULTIPLY_ADD = re.compile(r"(fmla|sdot|bfdot)\s+v\d+\.(4s|2d)")
BRANCH = re.compile(r"(b\.\w+|b|[ct]bn?z)\s.*?0x([0-9a-f]+)")


def functions(program: str) -> Iterator[list[tuple[int, str]]]:
    """For each function of the kernels, the address and the text of its instructions."""
    command = [f"llvm-objdump-{LLVM}", "--disassemble", "--no-show-raw-insn", f"--mattr={FEATURES}", program]
    for block in subprocess.check_output(command, text=True).split("\n\n"):
        header, *lines = block.splitlines() or [""]
        if "tapegrad_cpu" in header:
            parts = (line.split(":", 1) for line in lines if ":" in line)
            yield [(int(address, 16), text.split("//")[0].strip()) for address, text in parts]


def innermost_loops(code: list[tuple[int, str]]) -> Iterator[list[str]]:
    """The runs of instructions that end in a branch to their start, without any branches."""
    position = {address: index for index, (address, _) in enumerate(code)}
    last_loop_end = -1
    for end, (_, text) in enumerate(code):
        branch = BRANCH.match(text)
        start = position.get(int(branch[2], 16), len(code)) if branch else len(code)
        if start <= end:
            if start > last_loop_end:
                yield [line for _, line in code[start:end] if not BRANCH.match(line)]
            last_loop_end = end


@cache
def cycles(loop: str, core: str) -> float:
    """The cycles of one pass through a loop, when it repeats."""
    passes = 200
    command = [f"llvm-mca-{LLVM}", "-mtriple=aarch64", f"-mcpu={core}", f"-mattr={FEATURES}", f"-iterations={passes}"]
    run = subprocess.run(command, input=loop, capture_output=True, text=True)
    total = re.search(r"Total Cycles:\s+(\d+)", run.stdout)
    # A core's model does not know the instructions that the core lacks.
    return int(total[1]) / passes if total else float("nan")


def share_of_peak(loop: list[str], core: str) -> float:
    """The peak is the rate of a loop of nothing but independent multiply-adds of the same kind."""
    products = [line for line in loop if MULTIPLY_ADD.match(line)]
    operands = re.sub(r", v\d+", ", v31", products[0])
    alone = [re.sub(r"v\d+", f"v{register}", operands, count=1) for register in range(31)]
    return len(products) * cycles("\n".join(alone), core) / len(alone) / cycles("\n".join(loop), core)


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    rows = set()
    for loop in (loop for code in functions(sys.argv[1]) for loop in innermost_loops(code)):
        products = [match for match in map(MULTIPLY_ADD.match, loop) if match]
        # A polynomial has many multiply-adds too, among as many other operations.
        if len(products) >= TILE and len(products) % TILE == 0 and 2 * len(products) >= len(loop):
            spills = sum("[sp" in line for line in loop)
            shares = tuple(round(share_of_peak(loop, core), 2) for core in CORES)
            rows.add((" ".join(products[0].groups()), len(products), len(loop), spills, shares))
    print("kind", "multiply-adds", "instructions", "spills", ", ".join(CORES), sep=" | ")
    for row in sorted(rows):
        print(*row, sep=" | ")
    if not rows or any(spills > 0 or any(share < TARGET for share in shares[:JUDGED]) for *_, spills, shares in rows):
        sys.exit(f"there must be tiles, which reach {TARGET:.0%} without spills")


if __name__ == "__main__":
    main()
