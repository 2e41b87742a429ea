#!/usr/bin/env python3
"""Checks the examples' distilgpt2 and ResNet-18 against those of `transformers` and `timm`.

Their logits, and their losses over five fine-tuning steps without dropout, must agree to 1e-3.

    pip install torch transformers timm
    cargo build --release -p tapegrad-examples --bin replay
    scripts/compare_pretrained.py
"""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

import timm
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file, save_file
from torch.nn import functional
from transformers import AutoTokenizer, GPT2LMHeadModel

GPT, RESNET = "distilbert/distilgpt2", "timm/resnet18.a1_in1k"
TOLERANCE = 1e-3
STEPS = 5
RANK = 8
# At 1e-3 the steps amplify rounding: PyTorch's own fifth loss then differs by 0.3 between f32 and f64.
RESNET_LR = 1e-5
TEXT = """The ferry left at six, before the baker had opened, and so we crossed the sound with nothing to eat.
A woman in a yellow coat counted the gulls aloud. Her son, who could not yet count, corrected her twice.
Halfway over, the engine stopped, and for a minute we heard the bell on the island, which nobody rings by hand any more.
Then the mate came up from below with oil to his elbows, said that it was only a belt, and asked who had a stocking.
We landed at nine. The road to the lighthouse was under water, the inn was shut for the winter, and it began to snow."""

Tensors = dict[str, torch.Tensor]


def folder_of(model: str) -> Path:
    hf_hub_download(model, "config.json")
    return Path(hf_hub_download(model, "model.safetensors")).parent


def train(optimizer: torch.optim.Optimizer, losses: Iterable[torch.Tensor]) -> torch.Tensor:
    """Takes a step on each loss, which must be computed lazily."""
    seen = []
    for loss in losses:
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        optimizer.step()
        seen.append(loss.detach())
    return torch.stack(seen)


def run_gpt(folder: Path) -> tuple[Tensors, Tensors]:
    """Returns the inputs and the results of fine-tuning with LoRA."""
    torch.manual_seed(0)
    tokens = torch.tensor(AutoTokenizer.from_pretrained(GPT)(TEXT).input_ids)[: STEPS * 24].view(STEPS, 2, 12)
    model = GPT2LMHeadModel.from_pretrained(folder).eval().requires_grad_(False)
    logits = model(tokens[0]).logits

    inputs, adapters, width = {"tokens": tokens}, [], model.config.n_embd
    for index, block in enumerate(model.transformer.h):
        down, up = torch.nn.Linear(width, RANK, bias=False), torch.nn.Linear(RANK, 3 * width, bias=False)
        torch.nn.init.zeros_(up.weight)
        block.attn.c_attn.register_forward_hook(lambda _, x, y, down=down, up=up: y + up(down(x[0])))
        inputs[f"adapters.h.{index}.attn.c_attn.lora_A.weight"] = down.weight.detach().clone()
        adapters += [down.weight, up.weight]
    losses = train(torch.optim.AdamW(adapters, 1e-3), (model(batch, labels=batch).loss for batch in tokens))
    return inputs, {"gpt.logits": logits, "gpt.cached_logits": logits[:, -1], "gpt.losses": losses}


def run_resnet(folder: Path) -> tuple[Tensors, Tensors]:
    """Returns the inputs and the results of fine-tuning every parameter, with batch statistics."""
    torch.manual_seed(0)
    images = functional.interpolate(torch.randn(STEPS * 4, 3, 28, 28), size=96, mode="bicubic").view(-1, 4, 3, 96, 96)
    labels = torch.randint(1000, (STEPS, 4))
    model = timm.create_model("resnet18").eval()
    model.load_state_dict(load_file(folder / "model.safetensors"))
    with torch.no_grad():
        logits = model(images[0])

    optimizer = torch.optim.SGD(model.train().parameters(), RESNET_LR, momentum=0.9)
    losses = train(optimizer, (functional.cross_entropy(model(x), y) for x, y in zip(images, labels, strict=True)))
    inputs = {"images": images, "labels": labels, "resnet_lr": torch.tensor(RESNET_LR, dtype=torch.float64)}
    return inputs, {"resnet.logits": logits, "resnet.losses": losses}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--replay", type=Path, default=Path(__file__).parent.parent / "target/release/replay")
    parser.add_argument("--device", default="cpu", help="where tapegrad runs; PyTorch stays on the CPU")
    arguments = parser.parse_args()

    gpt, resnet = folder_of(GPT), folder_of(RESNET)
    (gpt_inputs, gpt_results), (resnet_inputs, resnet_results) = run_gpt(gpt), run_resnet(resnet)
    with tempfile.TemporaryDirectory() as scratch:
        inputs, results = Path(scratch, "inputs"), Path(scratch, "results")
        save_file(gpt_inputs | resnet_inputs, inputs)
        command = [arguments.replay.resolve(), gpt, resnet, inputs, results, "--device", arguments.device]
        subprocess.run(command, check=True)
        ours = load_file(results)

    all_agree = True
    for name, theirs in (gpt_results | resnet_results).items():
        gap = (ours[name] - theirs).abs().max().item()
        agrees = ours[name].shape == theirs.shape and gap <= TOLERANCE
        all_agree &= agrees
        print(f"{'ok' if agrees else 'FAILED':6} {name:18} largest difference {gap:.1e}")
    return 0 if all_agree else 1


if __name__ == "__main__":
    sys.exit(main())
