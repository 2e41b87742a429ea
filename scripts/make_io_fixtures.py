"""Write the files under crates/io/tests/fixtures, with PyTorch, NumPy and gguf as their authors."""

import argparse
from pathlib import Path

import gguf
import numpy as np
import torch

FIXTURES = Path(__file__).resolve().parent.parent / "crates/io/tests/fixtures"
TORCH_DTYPES = (
    "bool uint8 uint16 uint32 int8 int16 int32 int64 float16 bfloat16 float32 float64 complex64 complex128"
)


def write_torch() -> None:
    """Write a training checkpoint in each container, and two files that must be refused."""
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
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    write_torch()
    write_numpy()
    write_gguf()
