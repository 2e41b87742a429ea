"""Write the files under crates/io/tests/fixtures, with PyTorch, NumPy, safetensors and gguf as their authors."""

import argparse
import collections
import enum
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import safetensors.torch
import torch

FIXTURES = Path(__file__).resolve().parent.parent / "crates/io/tests/fixtures"
TORCH_DTYPES = (
    "bool uint8 uint16 uint32 int8 int16 int32 int64 float16 bfloat16 float32 float64 complex64 complex128"
)
FLOAT8_DTYPES = "float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz float8_e8m0fnu float8_e5m3fnu"
# Pillow's masks store true as 255.
MASK = np.array([[255, 0], [0, 255]], dtype=np.uint8).view(bool)

Pair = collections.namedtuple("Pair", "first second")
Split = enum.Enum("Split", "TRAIN")


class Image(torch.Tensor):  # type: ignore[misc, unused-ignore]
    """A subclass of tensors, as torchvision has several."""


class Output(dict[str, Any]):
    """A dict whose items are also its attributes, as the outputs of Transformers' models are."""

    def __init__(self, **items: Any) -> None:
        super().__init__(items)
        self.__dict__.update(items)


def write_torch() -> None:
    """Write a training checkpoint in each container, a whole module, and a sparse tensor."""
    base = torch.arange(6.0).reshape(2, 3)
    linear = torch.nn.Linear(2, 1)
    linear.load_state_dict({"weight": torch.tensor([[1.0, 2.0]]), "bias": torch.tensor([3.0])})
    checkpoint = {
        "epoch": 3,
        "loss": 0.25,
        "note": "hello",
        "arguments": argparse.Namespace(rate=np.float64(0.1), sizes={1, 2**70}),
        "model": linear.state_dict(),
        "views": {
            "transposed": base.t(),
            "first": base[0],
            "second": base[1, 1:],
            "expanded": base[1, :1].expand(3),
            "scalar": base[1, 2],
            "empty": torch.zeros(0, 4),
        },
        "listed": [linear.bias, {7: linear.weight}],
    }
    dtypes = {name: torch.tensor([0, 1, 1]).to(getattr(torch, name)) for name in TORCH_DTYPES.split()}
    torch.save(checkpoint, FIXTURES / "checkpoint.pt")
    torch.save(checkpoint, FIXTURES / "protocol5.pth", pickle_protocol=5)
    torch.save(checkpoint, FIXTURES / "legacy.bin", _use_new_zipfile_serialization=False)
    torch.save(dtypes, FIXTURES / "dtypes.pt")
    torch.save(linear, FIXTURES / "module.pt")
    torch.save({"dense": base, "sparse": base.to_sparse()}, FIXTURES / "sparse.pt")


def write_torch_objects() -> None:
    """Write tensors inside every kind of object, in each pickle protocol and both containers."""
    x = torch.tensor([1.0, 2.0])
    z = torch.tensor([[1j, 2j]])
    scaled = x.view(2)
    scaled.scale = x  # type: ignore[attr-defined, unused-ignore]
    config = argparse.Namespace(rate=0.1, names=np.array(["a"]))
    config.model = argparse.Namespace(_parent=config, weights=x)
    array = np.arange(6.0).reshape(2, 3)
    checkpoint = {
        "config": config,
        "buffer": torch.nn.Buffer(x),
        "subclass": x.as_subclass(Image),
        "scaled": scaled,
        "pair": Pair(x, None),
        "output": Output(logits=x),
        "queue": collections.deque([x]),
        "keys": {0.5: x, None: x, (1, "a"): x, b"bytes": x, Split.TRAIN: x},
        "lazy": {"plain": z, "conjugated": z.mH, "negated": z.clone().conj().imag},
        "mask": torch.from_numpy(MASK),
        "arrays": {
            "plain": array,
            "fortran": np.asfortranarray(array),
            "big_endian": array.astype(">i2"),
            "permuted": np.arange(8.0).reshape(2, 2, 2).transpose(1, 0, 2),
            "empty": array[:0],
        },
    }
    config.checkpoint = checkpoint
    (FIXTURES / "objects").mkdir(exist_ok=True)
    for protocol in range(1, 6):
        for container in ("zip", "legacy"):
            path = FIXTURES / f"objects/{container}{protocol}.pt"
            torch.save(checkpoint, path, pickle_protocol=protocol, _use_new_zipfile_serialization=container == "zip")

    layers = torch.nn.Sequential(torch.nn.BatchNorm1d(1), torch.nn.RNN(1, 1, bias=False))
    torch.save({"model": layers, "state_dict": layers.state_dict()}, FIXTURES / "layers.pt")


def write_torch_archives() -> None:
    """Write archives that a zip reader could take for damaged."""
    # With a stem of 21 bytes, the central directory lies where a reader that guesses the archive's start is misled.
    torch.save({"w": torch.tensor([1.0, 2.0])}, FIXTURES / "checkpoint_epoch_0001.pt")
    torch.serialization.set_crc32_options(False)
    torch.save({"w": torch.tensor([1.0, 2.0])}, FIXTURES / "no_checksums.pt")
    torch.serialization.set_crc32_options(True)


def write_widened() -> None:
    """Write the dtypes that are converted on loading, each beside the values that PyTorch gives it."""
    every_byte = torch.arange(256, dtype=torch.uint8)
    stored = {name: every_byte.view(getattr(torch, name)) for name in FLOAT8_DTYPES.split()}
    values = {name: tensor.float() for name, tensor in stored.items()}
    values["uint64"] = torch.tensor([1, 2**63 - 1])
    stored["uint64"] = values["uint64"].to(torch.uint64)
    for name in ("complex32", "bcomplex32"):
        values[name] = torch.tensor([1.5 - 2j, 3j])
        stored[name] = values[name].to(getattr(torch, name))
    torch.save({"stored": stored, "values": values}, FIXTURES / "widened.pt")
    pytorch_only = {"float8_e5m3fnu", "complex32", "bcomplex32"}
    tensors = {name: tensor.clone() for name, tensor in stored.items() if name not in pytorch_only}
    safetensors.torch.save_file(tensors, FIXTURES / "widened.safetensors")


def write_unsupported() -> None:
    """Write, in each format, entries that tapegrad cannot hold between `a` and `z.w`, which it can."""
    x = torch.tensor([1.0, 2.0])
    float4 = torch.zeros(2, dtype=torch.uint8).view(torch.float4_e2m1fn_x2)
    huge = torch.tensor([2**63], dtype=torch.uint64)
    odd = {
        "meta": torch.nn.Linear(1, 1, device="meta").weight,
        "lazy": torch.nn.LazyLinear(1).weight,
        "sparse": x.to_sparse(),
        "quantized": torch.quantize_per_tensor(x, 0.5, 0, torch.qint32),
        "nested": torch.nested.nested_tensor([x]),
        "storage": torch.ones(1).untyped_storage(),
        "float4": float4,
        "huge": huge,
        "1": x,
        1: -x,
    }
    checkpoint = {"a": x, "odd": odd, "z": {"w": x.clone()}}
    torch.save(checkpoint, FIXTURES / "unsupported.pt")
    torch.save(checkpoint, FIXTURES / "unsupported.bin", _use_new_zipfile_serialization=False)
    tensors = {"a": x, "odd.float4": float4, "odd.huge": huge, "z.w": x.clone()}
    safetensors.torch.save_file(tensors, FIXTURES / "unsupported.safetensors")
    arrays: dict[str, Any] = {
        "a": x.numpy(),
        "odd.names": np.array(["cat"]),
        "odd.records": np.zeros(1, "i4,f4"),
        "odd.huge": huge.numpy(),
        "z.w": x.numpy(),
    }
    np.savez(FIXTURES / "unsupported.npz", **arrays)

    writer = gguf.GGUFWriter(FIXTURES / "unsupported.gguf", "test")
    writer.add_tensor("a", x.numpy())
    writer.add_tensor("odd.iq", np.zeros((1, 18), np.uint8), raw_dtype=gguf.GGMLQuantizationType.IQ4_NL)
    writer.add_tensor("z.w", x.numpy())
    finish(writer)


def write_numpy() -> None:
    """Write one 2 by 3 array in each order of bytes and of elements."""
    base = np.arange(6.0).reshape(2, 3)
    np.save(FIXTURES / "fortran_big_endian.npy", np.asfortranarray(base.astype(">f8")))
    np.savez_compressed(
        FIXTURES / "arrays.npz",
        plain=base,
        fortran=np.asfortranarray(base.astype("f2")),
        big_endian=base.astype(">i4"),
        complex=(base * 1j).astype(">c8"),
        scalar=np.array(True),
        mask=MASK,
    )
    np.save(FIXTURES / "objects.npy", np.array([{}]))


def write_gguf() -> None:
    """Write arbitrary blocks of each format that gguf can decode, each beside the values that it gives them."""
    writer = gguf.GGUFWriter(FIXTURES / "blocks.gguf", "test")
    writer.add_array("tokens", ["a", "é"])
    writer.add_float32("rate", 0.5)
    random = np.random.default_rng(0)
    for name in "Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q2_K Q3_K Q4_K Q5_K Q6_K".split():
        kind = gguf.GGMLQuantizationType[name]
        while True:
            blocks = random.integers(256, size=(1, gguf.GGML_QUANT_SIZES[kind][1]), dtype=np.uint8)
            with np.errstate(invalid="ignore"):
                values = gguf.dequantize(blocks, kind)
            if np.isfinite(values).all():
                break
        writer.add_tensor(name, blocks, raw_dtype=kind)
        writer.add_tensor(f"{name}.values", values)
    writer.add_tensor("counts", np.arange(6, dtype=np.int32).reshape(2, 3))
    finish(writer)


def write_gguf_parts() -> None:
    """Write a model in three parts, with the default alignment and with another, and tokens that are not UTF-8."""
    for stem, alignment in (("split", None), ("aligned", 256)):
        writer = gguf.GGUFWriter(FIXTURES / f"{stem}.gguf", "test", split_max_tensors=1)
        if alignment:
            writer.add_custom_alignment(alignment)
        writer.add_token_list([b"a", b"\xe2\x80", b"\xe2\x81"])
        for value, name in enumerate("abc", start=1):
            writer.add_tensor(name, np.full(2, value, np.float32))
        finish(writer)


def finish(writer: gguf.GGUFWriter) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    write_torch()
    write_torch_objects()
    write_torch_archives()
    write_widened()
    write_unsupported()
    write_numpy()
    write_gguf()
    write_gguf_parts()
