#!/usr/bin/env python3
"""Checks real pretrained models against `transformers`, and times both.

Their outputs, and their losses over five fine-tuning steps without dropout, must agree to 1e-3, and greedy tokens
must be equal. Inference and a training step with dropout and AdamW are timed in f32, as the least of three runs after
a first.

    pip install torch transformers peft gguf pillow torchvision
    cargo build --release -p tapegrad-models --example replay
    scripts/compare_pretrained.py [--time] [PART-OF-A-NAME..]
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any

import record_models as recording
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import save_file

TOLERANCE = 1e-3
# Resizing rounds to bytes, so a pixel may be one of 255 levels off, which normalising enlarges.
PIXEL_TOLERANCE = 0.02
# Larger steps amplify rounding. So would batch statistics, with which PyTorch's own losses for ResNet-50 differ by 1
# between f32 and f64. Its batch norms therefore use their running statistics.
LR = 1e-5
# The name, the task, and the rows and the length of the batch that is timed.
MODELS = [
    ("HuggingFaceTB/SmolLM2-135M-Instruct", "causal", 2, 128),
    ("distilbert/distilgpt2", "causal", 2, 128),
    ("sentence-transformers/all-MiniLM-L6-v2", "embedding", 16, 64),
    ("cross-encoder/ms-marco-MiniLM-L6-v2", "text", 16, 64),
    ("dslim/bert-base-NER", "token", 4, 64),
    ("FacebookAI/roberta-base", "embedding", 4, 64),
    ("distilbert/distilbert-base-uncased", "embedding", 8, 64),
    ("google/flan-t5-small", "t5", 8, 64),
    ("openai/whisper-tiny", "whisper", 1, 32),
    ("microsoft/resnet-50", "image", 4, 300),
    ("google/vit-base-patch16-224", "image", 2, 300),
]


def folder_of(name: str, task: str) -> Path:
    files = ["config.json", "model.safetensors"] + ["preprocessor_config.json"] * (task in ["image", "whisper"])
    return [Path(hf_hub_download(name, file)).parent for file in files][0]


def times(task: str, model: Any, folder: Path, inputs: recording.Tensors) -> dict[str, float]:
    def least(run: Callable[[], object]) -> float:
        return min(timeit.repeat(run, number=1, repeat=4)[1:])

    def infer() -> None:
        with torch.inference_mode():
            recording.forward(task, model, recording.arguments_for(task, inputs, folder), inputs["labels"])

    def step() -> None:
        optimizer.zero_grad()
        torch.autograd.backward(
            recording.loss(task, model, recording.arguments_for(task, inputs, folder), inputs["labels"])
        )
        optimizer.step()

    inference = least(infer)
    optimizer = torch.optim.AdamW(model.train().parameters(), 1e-5, fused=True)
    return {"inference": inference, "training": least(step)}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=[""])
    parser.add_argument("--replay", type=Path, default=Path(__file__).parent.parent / "target/release/examples/replay")
    parser.add_argument("--device", default="cpu", help="where tapegrad runs; PyTorch stays on the CPU")
    parser.add_argument("--time", action="store_true", help="time the models instead")
    arguments = parser.parse_args()

    def replay(folder: Path, path: Path) -> dict[str, float]:
        command = [arguments.replay, folder, path, arguments.device] + ["time"] * arguments.time
        lines = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.splitlines()
        return {key: float(value) for key, value in map(str.split, lines)}

    all_agree = True
    scratch = Path(tempfile.mkdtemp())
    path = scratch / "recording.safetensors"
    for name, task, rows, length in MODELS:
        if not any(part in name for part in arguments.names):
            continue
        folder = folder_of(name, task)
        model = recording.load(task, folder)
        if arguments.time:
            inputs = recording.inputs_for(task, model, folder, rows, length)
            save_file({key: tensor.contiguous() for key, tensor in inputs.items()}, path, {"task": task})
            ours, theirs = replay(folder, path), times(task, model, folder, inputs)
            figures = [f"{key} {ours[key] * 1000:.0f} ms, {theirs[key] / ours[key]:.2f} times as fast" for key in ours]
        else:
            inputs = recording.inputs_for(task, model, folder, min(rows, 2), length if task == "image" else 12)
            recording.record(task, model, folder, inputs, LR, path)
            gaps = replay(folder, path)
            agrees = all(gap <= (PIXEL_TOLERANCE if key == "preprocessed" else TOLERANCE) for key, gap in gaps.items())
            all_agree &= agrees
            figures = ["ok" if agrees else "FAILED"] + [f"{key} {gap:.1e}" for key, gap in gaps.items()]
        print(f"{name:40}", "; ".join(figures), flush=True)
    shutil.rmtree(scratch)
    return 0 if all_agree else 1


if __name__ == "__main__":
    sys.exit(main())
