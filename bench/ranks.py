#!/usr/bin/env python3
"""Compares `DataParallel` and `FullySharded` with PyTorch's DDP and FSDP on Gloo, and measures each rank's memory.

Build our side first, with `cargo build --release --features mpi --example ranks`. It needs MPICH's `mpirun`, GNU time
and PyTorch. Every rank has one thread.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from compare import KEEP_MEMORY, ROOT

OURS = ROOT / "target/release/examples/ranks"
VOCABULARY, CONTEXT, HEAD_WIDTH, WARM_UP = 16_384, 128, 64, 4
# The width and the layers of a transformer with about 100 million parameters.
MODEL = ["768", "11"]
STEPS = "7"
ROUNDS = 3
ONE_THREAD = {"TAPEGRAD_THREADS": "1", "OMP_NUM_THREADS": "1"}


def train_in_pytorch(store: str, mode: str, width: int, layers: int, batch: int, steps: int) -> None:
    import torch
    from torch import distributed, nn
    from torch.distributed.fsdp import fully_shard

    rank, ranks = int(os.environ["PMI_RANK"]), int(os.environ["PMI_SIZE"])
    distributed.init_process_group("gloo", f"file://{store}", rank=rank, world_size=ranks)
    heads = width // HEAD_WIDTH
    blocks = [nn.TransformerEncoderLayer(width, heads, 4 * width, 0.0, batch_first=True) for _ in range(layers)]
    net = nn.Sequential(nn.Embedding(VOCABULARY, width), *blocks, nn.Linear(width, VOCABULARY))
    if mode == "sharded":
        mesh = distributed.init_device_mesh("cpu", (ranks,))
        for module in [*net, net]:
            fully_shard(module, mesh=mesh)
    else:
        net = nn.parallel.DistributedDataParallel(net, gradient_as_bucket_view=True)
    optimizer = torch.optim.AdamW(net.parameters(), 1e-4, fused=True)
    tokens = torch.randint(VOCABULARY, (batch, CONTEXT))
    times = []
    for _ in range(WARM_UP + steps):
        start = time.perf_counter()
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(net(tokens).flatten(0, 1), tokens.ravel())
        loss.backward()
        optimizer.step()
        times.append(time.perf_counter() - start)
    if rank == 0:
        print(sum(param.numel() for param in net.parameters()), statistics.median(times[WARM_UP:]) * 1e3, loss.item())
    distributed.destroy_process_group()


def launch(ranks: int, command: list[str | Path], env: dict[str, str]) -> list[str]:
    binding = ["-bind-to", "core"] if ranks <= len(os.sched_getaffinity(0)) else []
    launcher = ["mpirun", "-n", str(ranks), *binding]
    return subprocess.check_output([*launcher, *command], env=os.environ | ONE_THREAD | env, text=True).split()


def compare_times(folder: Path, batch: str) -> None:
    times: dict[str, list[float]] = {}
    for turn in range(ROUNDS):
        for mode in ["replicated", "sharded"]:
            theirs: list[str | Path] = [sys.executable, __file__, folder / f"{mode}{turn}"]
            ours: list[str | Path] = [OURS]
            for side, command, env in [("tapegrad", ours, {}), ("PyTorch", theirs, KEEP_MEMORY)]:
                count, milliseconds, _ = launch(2, [*command, mode, *MODEL, batch, STEPS], env)
                times.setdefault(f"{side}, {mode}", []).append(float(milliseconds))
    print(f"A step of {count} parameters on two ranks, in ms:")
    for title, rounds in times.items():
        print(f"    {title}: {min(rounds):.0f} (+{max(rounds) / min(rounds) - 1:.0%})")


def compare_memory(folder: Path, batch: str) -> None:
    for ranks, mode in [(1, "replicated"), (4, "sharded")]:
        peaks = folder / f"peaks{ranks}"
        measured: list[str | Path] = ["time", "--format=%M", "--append", "--output", peaks, OURS]
        count, *_ = launch(ranks, [*measured, mode, *MODEL, batch, "1", "--checkpoint", folder / mode], {})
        print(f"{count} parameters on {ranks} ranks: at most {max(map(int, peaks.read_text().split())) >> 10} MiB each")


def main() -> None:
    if "PMI_RANK" in os.environ:
        store, mode, *sizes = sys.argv[1:]
        width, layers, batch, steps = map(int, sizes)
        train_in_pytorch(store, mode, width, layers, batch, steps)
        return
    measures = {"times": compare_times, "memory": compare_memory}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("--batch", default="1", help="the sequences of each rank")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        measures[arguments.measure](Path(folder), arguments.batch)


if __name__ == "__main__":
    main()
