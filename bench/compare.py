#!/usr/bin/env python3
"""Runs tapegrad and PyTorch in turn on the same training steps, and prints a Markdown table.

PyTorch's script takes step names, `--channels-last`, `--compile` and `--device`, and prints a name and its
milliseconds per line. Times are each side's best round, with how much slower its worst was. The speed-up is over
the faster of PyTorch's eager modes. The share of the peak counts products and direct convolutions, against a loop of
nothing but f32 multiply-adds. Memory is a process's peak above that of one that only starts, and needs GNU time.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# The arithmetic of each step's products and direct convolutions.
GFLOP = {"mlp": 0.41, "cnn": 1.6, "resnet": 53, "unet": 3.2, "gpt": 21, "lstm": 1.1, "patches": 0.44}
IMAGE_STEPS = {"cnn", "resnet", "unet", "mobile", "resnet50"}
PEER_STEPS = {"tiny", "mlp", "cnn", "gpt"}
# The peer's best case for time: glibc keeps freed memory instead of handing it back at every step.
KEEP_MEMORY = {"MALLOC_TRIM_THRESHOLD_": "4000000000", "MALLOC_MMAP_THRESHOLD_": "4000000000"}
TORCH_AVX2 = {"ATEN_CPU_CAPABILITY": "avx2", "ONEDNN_MAX_CPU_ISA": "AVX2", "MKL_ENABLE_INSTRUCTIONS": "AVX2"}


@dataclass
class Side:
    title: str
    command: list[str]
    env: dict[str, str]
    timing_env: dict[str, str] = field(default_factory=dict)
    times: dict[str, list[float]] = field(default_factory=dict)

    def run(self, arguments: list[str], env: dict[str, str], through: tuple[str, ...] = (), echo: bool = False) -> str:
        command = [*through, *self.command, *arguments]
        lines = []
        with subprocess.Popen(command, env=os.environ | env, stdout=subprocess.PIPE, text=True) as process:
            # Each figure is shown at once, so that those taken before a failure or a time limit are not lost.
            for line in process.stdout or ():
                lines.append(line)
                if echo:
                    print(f"{self.title}: {line}", end="", file=sys.stderr)
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, command)
        return "".join(lines)

    def time(self, names: list[str]) -> None:
        for line in self.run(names, self.env | self.timing_env, echo=True).splitlines():
            name, milliseconds = line.split()
            self.times.setdefault(name, []).append(float(milliseconds))

    def peak_mib(self, *arguments: str) -> float:
        # A child of this process would start out with this one's peak.
        output = self.run(list(arguments), self.env, ("time", "--format=%M", "--output=/dev/stdout"))
        return int(output.split()[-1]) / 1024

    def memory(self, names: list[str], *options: str) -> dict[str, float]:
        idle = self.peak_mib("--help")
        return {name: self.peak_mib(name, *options) - idle for name in names}

    def cell(self, name: str) -> str:
        times = self.times.get(name)
        return f"{min(times):.4g} (+{max(times) / min(times) - 1:.0%})" if times else ""


def build() -> str:
    """The path of our benchmark, freshly built."""
    command = ["cargo", "build", "--release", "-p", "tapegrad-bench", "--message-format=json-render-diagnostics"]
    lines = subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True).stdout.splitlines()
    return next(str(path) for line in reversed(lines) if (path := json.loads(line).get("executable")))


def print_table(
    ours: Side, eager: list[Side], others: list[Side], peak: float | None, memory: dict[str, dict[str, float]]
) -> None:
    sides = [ours, *eager, *others]
    header = ["Step", *(f"{side.title}, ms" for side in sides), "Speed-up", "Of the peak", *memory]
    rows, speedups = [header, ["---"] * len(header)], {}
    for name, times in ours.times.items():
        speedups[name] = min(time for side in eager for time in side.times.get(name, [])) / min(times)
        share = f"{1e3 * GFLOP[name] / min(times) / peak:.0%}" if peak and name in GFLOP else ""
        sizes = [f"{peaks[name]:.0f}" for peaks in memory.values()]
        rows.append([f"`{name}`", *(side.cell(name) for side in sides), f"{speedups[name]:.2f}", share, *sizes])
    print(*(f"| {' | '.join(row)} |" for row in rows), "", sep="\n")
    if peak:
        print(f"The peak is {peak:.0f} GFLOP/s.")
    if large := [speedup for name, speedup in speedups.items() if name != "tiny"]:
        print(f"Without `tiny`: geometric mean {statistics.geometric_mean(large):.2f}, worst {min(large):.2f}.")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("script", type=Path, help="the script that times the steps in PyTorch")
    parser.add_argument("names", nargs="*", help="the steps to time; the default is all but gpt2 and resnet50")
    parser.add_argument("--rounds", type=int, default=3, help="how many turns each side gets")
    parser.add_argument("--threads", type=int, help="the threads of both sides")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--dtype", choices=["f32", "tf32", "bf16", "f16"], default="f32", help="of both sides")
    parser.add_argument("--binary", help="our benchmark, if it is already built")
    parser.add_argument("--peer", type=Path, action="append", default=[], help="another library's benchmark program")
    parser.add_argument("--avx2", action="store_true", help="hold both sides to AVX2")
    parser.add_argument("--compile", action="store_true", help="also time torch.compile and our compile")
    parser.add_argument("--infer", action="store_true", help="time one sample's forward pass instead")
    parser.add_argument("--scaling", action="store_true", help="also time tapegrad on one thread")
    parser.add_argument("--memory", action="store_true", help="also measure peak memory, and ours after 1,000 steps")
    args = parser.parse_intermixed_args()
    for path in [args.script, *args.peer]:
        if not path.is_file():
            parser.error(f"there is no file {path}")
    if args.rounds < 1:
        parser.error(f"--rounds must be at least 1, but is {args.rounds}")
    return args


def main() -> None:
    args = parse_arguments()
    env = {"TAPEGRAD_SIMD": "avx2"} | TORCH_AVX2 if args.avx2 else {}
    if args.threads:
        env |= dict.fromkeys(["TAPEGRAD_THREADS", "OMP_NUM_THREADS", "RAYON_NUM_THREADS"], str(args.threads))
    shared = ["--device", args.device, *(["--infer"] if args.infer else [])]
    torch = [sys.executable, str(Path(__file__).with_name("torch_extras.py")), args.dtype, str(args.script), *shared]
    ours = Side("tapegrad", [args.binary or build(), *shared, "--dtype", args.dtype], env)
    default = Side("PyTorch", torch, env, KEEP_MEMORY)
    channels_last = Side("channels-last", [*torch, "--channels-last"], env, KEEP_MEMORY)
    others = [Side("`compile`", [*ours.command, "--compile"], env)] if args.compile else []
    if args.compile and not args.infer:
        others.append(Side("`torch.compile`", [*torch, "--compile"], env, KEEP_MEMORY))
    others += [Side("one thread", ours.command, env | {"TAPEGRAD_THREADS": "1"})] if args.scaling else []
    peers = [Side(path.stem, [str(path.resolve())], env, KEEP_MEMORY) for path in args.peer]

    for turn in range(args.rounds):
        print(f"round {turn + 1} of {args.rounds}", file=sys.stderr)
        ours.time(args.names)
        if args.infer:
            ours.times.pop("gp", None)
        # PyTorch's script may have steps that we lack.
        for side in [*others, default]:
            side.time(list(ours.times))
        for side, steps in [(channels_last, IMAGE_STEPS), *((peer, PEER_STEPS) for peer in peers)]:
            if names := sorted(steps & ours.times.keys()):
                side.time(names)
    peak = float(ours.run(["--peak"], env)) if args.device == "cpu" and not args.infer else None
    memory = {}
    if args.memory:
        memory["tapegrad, MiB"] = ours.memory(list(ours.times), "--seconds", "0")
        memory["after 1,000 steps"] = ours.memory(list(ours.times), "--seconds", "0", "--steps", "1000")
        memory["PyTorch, MiB"] = default.memory(list(ours.times))
    print_table(ours, [default, channels_last], others + peers, peak, memory)


if __name__ == "__main__":
    main()
