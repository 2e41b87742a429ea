"""Check the block formats and GGUF files against the gguf package, in both directions.

It needs `pip install gguf numpy`, and builds the `requantize` example of tapegrad-io.
"""

import subprocess
import tempfile
from pathlib import Path

import gguf
import numpy as np
from numpy.typing import NDArray

ROOT = Path(__file__).resolve().parent.parent
# The package decodes neither Q8_1 nor Q8_K, and cannot encode the K formats.
ENCODED = ("Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "F16", "F32")
DECODED = (*ENCODED, "Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K")


def write(path: Path, values: NDArray[np.float32], name: str) -> None:
    """Have the package encode `values` as the one tensor of a file."""
    kind = gguf.GGMLQuantizationType[name]
    writer = gguf.GGUFWriter(path, "check")
    writer.add_tensor("weight", gguf.quantize(values, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def read(path: Path) -> NDArray[np.float32]:
    """Have the package decode the one tensor of a file."""
    (tensor,) = gguf.GGUFReader(path).tensors
    return np.array(gguf.dequantize(tensor.data, tensor.tensor_type), dtype=np.float32)


def requantize(source: Path, name: str) -> Path:
    """Have tapegrad rewrite a file in a format."""
    target = source.with_name(f"{source.stem}-{name}.gguf")
    command = ["cargo", "run", "-q", "-p", "tapegrad-io", "--example", "requantize", "--", str(source), str(target)]
    subprocess.run([*command, name], cwd=ROOT, check=True)
    return target


def check(folder: Path) -> None:
    """Print each format's error, and fail where the two libraries decode a file differently."""
    values = np.random.default_rng(0).standard_normal((64, 1024), dtype=np.float32)
    write(folder / "source.gguf", values, "F32")
    for name in DECODED:
        files = {"tapegrad": requantize(folder / "source.gguf", name)}
        if name in ENCODED:
            files["gguf"] = folder / f"{name}.gguf"
            write(files["gguf"], values, name)
        for encoder, path in files.items():
            np.testing.assert_array_equal(read(requantize(path, "F32")), read(path), err_msg=f"{name} by {encoder}")
            error = np.linalg.norm(read(path) - values) / np.linalg.norm(values)
            print(f"{name} encoded by {encoder}: both decode it alike; relative error {error:.4f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        check(Path(scratch))
