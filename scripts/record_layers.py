#!/usr/bin/env python3
"""Records PyTorch's layers for `crates/tapegrad/tests/tapegrad/layers.rs`: the weights, inputs and outputs of each."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor, nn

FIXTURE = Path(__file__).parent.parent / "crates/tapegrad/tests/tapegrad/layers.safetensors"
LENGTHS = [3, 1]
recorded: dict[str, Tensor] = {}


def leaves(value: Any) -> list[Tensor]:
    return [value] if isinstance(value, Tensor) else [leaf for item in value for leaf in leaves(item)]


def record(name: str, layer: nn.Module, *inputs: Any, call: Callable[..., Any] | None = None) -> None:
    """An input is a tensor, or the shape of a random one."""
    for parameter in layer.parameters():
        nn.init.normal_(parameter, std=0.5)
    tensors = [x if isinstance(x, Tensor) else torch.randn(x) for x in inputs]
    parts = {"state": {key: value.clone() for key, value in layer.state_dict().items()}}
    outputs = leaves(call(layer, *tensors) if call else layer(*tensors))
    parts |= {"input": dict(zip("012", tensors, strict=False)), "output": dict(zip("01234", outputs, strict=False))}
    for part, values in parts.items():
        recorded.update({f"{name}.{part}.{key}": value.detach().contiguous().clone() for key, value in values.items()})


def train_then_eval(layer: nn.Module, x: Tensor) -> list[Tensor]:
    return [layer(x), layer(x * 2), layer.eval()(x)]


def with_gradients(layer: nn.Module, x: Tensor) -> list[Tensor]:
    """`train_then_eval`, and then the gradients of the parameters, from the smallest to the largest."""
    outputs = train_then_eval(layer, x)
    loss = torch.stack(outputs).sin().sum()
    return [*outputs, torch.cat([g.flatten() for g in torch.autograd.grad(loss, [*layer.parameters()])]).sort().values]


def packed(layer: nn.Module, x: Tensor, *first: Tensor) -> Any:
    sequences = nn.utils.rnn.pack_padded_sequence(x, torch.tensor(LENGTHS), batch_first=True)
    output, last = layer(sequences, first if len(first) == 2 else first[0])
    return nn.utils.rnn.pad_packed_sequence(output, batch_first=True)[0], last


def main() -> None:
    torch.manual_seed(0)
    ids, padding = torch.tensor([[0, 2, 2], [1, 3, 0]]), torch.tensor([[False, False, True], [False] * 3])
    causal = torch.ones(3, 3, dtype=torch.bool).triu(1)
    image = nn.Sequential(
        nn.Conv2d(2, 4, (2, 3), padding="same", dilation=(1, 2), groups=2, padding_mode="reflect"),
        nn.GroupNorm(2, 4), nn.PReLU(4), nn.MaxPool2d(2), nn.ConvTranspose2d(4, 4, 2, 2, 1, 1, groups=2),
        nn.PixelShuffle(2), nn.ReplicationPad2d(1), nn.Upsample(scale_factor=1.5, mode="bilinear"),
        nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.LayerNorm(4), nn.Linear(4, 3), nn.RMSNorm(3), nn.LeakyReLU(0.2),
    )  # fmt: skip
    record("sequential", image, (2, 2, 4, 4))
    record("bilinear", nn.Bilinear(2, 3, 2), (4, 2), (4, 3))
    record("embedding", nn.Embedding(4, 2, max_norm=0.5), ids)
    record("embedding_bag", nn.EmbeddingBag(4, 2, padding_idx=0), ids)
    record("batch_norm", nn.BatchNorm1d(2), (3, 2, 2), call=train_then_eval)
    record("cumulative_norm", nn.BatchNorm2d(2, momentum=None, affine=False), (2, 2, 2, 1), call=train_then_eval)
    record("instance_norm", nn.InstanceNorm1d(2, affine=True, track_running_stats=True), (2, 4), call=train_then_eval)
    record("rnn", nn.RNN(2, 3, 2, nonlinearity="relu", bias=False), (3, 2))
    stacked = {"num_layers": 2, "batch_first": True, "bidirectional": True}
    record("gru", nn.GRU(2, 2, **stacked), (2, 3, 2), (4, 2, 2), call=packed)
    record("lstm", nn.LSTM(2, 3, proj_size=2, **stacked), (2, 3, 2), (4, 2, 2), (4, 2, 3), call=packed)
    record("gru_cell", nn.GRUCell(2, 3), (2, 2), (2, 3))
    record("lstm_cell", nn.LSTMCell(2, 3), (2, 2), call=lambda cell, x: cell(x, cell(x)))
    attention = nn.MultiheadAttention(4, 2, kdim=3, vdim=2, add_bias_kv=True, add_zero_attn=True)
    masks = {"key_padding_mask": padding, "attn_mask": causal}
    record("attention", attention, (3, 2, 4), (3, 2, 3), (3, 2, 2), call=lambda layer, *qkv: layer(*qkv, **masks))
    encoder = nn.TransformerEncoderLayer(4, 2, 5, 0.0, "gelu", batch_first=True, norm_first=True)
    record("encoder", encoder, (2, 3, 4), call=lambda layer, x: (layer(x, causal), layer(x, causal, padding)))
    record("transformer", nn.Transformer(4, 2, 1, 2, 3, 0.0), (3, 2, 4), (2, 2, 4))
    new, old = nn.utils.parametrizations, nn.utils
    for age, utils in [("new", new), ("old", old)]:
        record(f"{age}_weight_norm", utils.weight_norm(nn.Conv1d(2, 3, 2)), (2, 2, 3), call=with_gradients)
        record(f"{age}_whole_weight_norm", utils.weight_norm(nn.Linear(3, 2), dim=None), (2, 3), call=with_gradients)
    record("spectral_norm", new.spectral_norm(nn.ConvTranspose1d(2, 2, 2)), (2, 2, 3), call=with_gradients)
    record("old_spectral_norm", old.spectral_norm(nn.Linear(3, 2)).eval(), (2, 3), call=with_gradients)
    record("lstm_weight_norm", new.weight_norm(nn.LSTM(2, 3), "weight_hh_l0"), (3, 2))
    record("unbiased_norms", nn.Sequential(nn.BatchNorm1d(2, bias=False), nn.GroupNorm(1, 2, bias=False)), (3, 2, 2))
    save_file(recorded, FIXTURE)


if __name__ == "__main__":
    main()
