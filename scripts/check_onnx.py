#!/usr/bin/env python3
"""Checks ONNX import and export against the `onnx` package and ONNX Runtime.

    check_onnx.py nodes [NAME..]   import: the package's own cases for each operator
    check_onnx.py models [NAME..]  import: published models, with their times (about 500 MB of downloads)
    check_onnx.py exports FOLDER   export: the cases that the tests leave in TAPEGRAD_ONNX_CASES
    check_onnx.py bench [NAME..]   export: the benchmark's models, with the times of one sample
    check_onnx.py classify         export: the example's network must score as it does

It needs the packages onnx, onnxruntime and safetensors, and huggingface_hub for `models`. Build the programs first with
`cargo build --release --bins --examples`, or set PROFILE=debug for those that `cargo test` has built.
"""

import os
import re
import subprocess
import sys
import tempfile
import time
import warnings
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import safetensors
import safetensors.numpy

TARGET = Path(os.environ.get("CARGO_TARGET_DIR", Path(__file__).parent.parent / "target"))
PROGRAMS = TARGET / os.environ.get("PROFILE", "release")
RUNNER = PROGRAMS / "examples" / "run_cases"
DTYPES = {
    "F16": np.float16, "BF16": ml_dtypes.bfloat16, "F32": np.float32, "F64": np.float64, "BOOL": np.bool_,
    "I8": np.int8, "I16": np.int16, "I32": np.int32, "I64": np.int64,
    "U8": np.uint8, "U16": np.uint16, "U32": np.uint32,
}  # fmt: skip
# The operators that are left out: those for strings, sequences, optionals, image decoding, classical ML and training.
LEFT_OUT = re.compile(
    "String|Regex|TfIdf|Sequence(?!$)|(From|To)Sequence|Optional|ImageDecoder|^ai.onnx.(ml|preview.training)"
)
# Their expected values are draws from NumPy's generator.
RANDOM = re.compile("test_bernoulli|test_training_dropout(?!_zero_ratio)")
# ONNX Runtime fails these too, and is their judge instead. The first expects the overhang of `ceil_mode` to be counted,
# which PyTorch's models rely on not to be. The others expect their reference's rounding error where the result is 0.
DISPUTED = re.compile(
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True|test_dft_inverse(_opset19)?$"
)

Array = np.ndarray[Any, Any]


def read(path: Path) -> dict[str, Array]:
    parts = safetensors.deserialize(path.read_bytes())
    return {name: np.frombuffer(part["data"], DTYPES[part["dtype"]]).reshape(part["shape"]) for name, part in parts}


def write_case(folder: Path, model: onnx.ModelProto, inputs: Sequence[Array]) -> None:
    folder.mkdir()
    onnx.save(model, folder / "model.onnx")
    safetensors.numpy.save_file({f"x{i}": x.copy() for i, x in enumerate(inputs)}, folder / "inputs.safetensors")


def difference(found: Sequence[Array], expected: Sequence[Array], rtol: float, atol: float) -> str | None:
    """What is wrong with some outputs, if anything is."""
    for index, (own, theirs) in enumerate(zip(found, expected, strict=True)):
        if own.shape != theirs.shape or own.dtype != theirs.dtype:
            return f"output {index} is {own.dtype}{list(own.shape)}, not {theirs.dtype}{list(theirs.shape)}"
        # As in the package's own runner, bfloat16 is allowed two units in the last place.
        relative = max(rtol, 2**-6) if own.dtype == ml_dtypes.bfloat16 else rtol
        a, b = own.astype(np.float64), theirs.astype(np.float64)
        wrong = ~np.isclose(a, b, relative, atol, equal_nan=True) if own.dtype.kind not in "biu" else own != theirs
        if wrong.any():
            return f"output {index} has {a[wrong][:3]}, not {b[wrong][:3]}, at {wrong.sum()} of {wrong.size} places"
    return None


def outputs_of(folder: Path) -> list[Array]:
    outputs = read(folder / "outputs.safetensors")
    return [outputs[f"y{index}"] for index in range(len(outputs))]


def as_array(value: Any) -> Array | None:
    """A value of a case, if it is a tensor of one of our dtypes."""
    array = onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value
    return np.asarray(array) if isinstance(array, np.ndarray | np.generic) and array.dtype in DTYPES.values() else None


def is_left_out(graph: onnx.GraphProto) -> bool:
    inner = [attribute.g for node in graph.node for attribute in node.attribute if attribute.HasField("g")]
    names = [f"{node.domain}.{node.op_type}".lstrip(".") for node in graph.node]
    return any(LEFT_OUT.search(name) for name in names) or any(map(is_left_out, inner))


def check_nodes(root: Path, names: list[str]) -> list[str]:
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        cases = [case for case in collect_testcases() if "_expanded" not in case.name]
    counts: Counter[str] = Counter()
    chosen = []
    for case in [case for case in cases if not names or any(name in case.name for name in names)]:
        assert case.model is not None and case.data_sets is not None
        inputs, outputs = ([a for a in map(as_array, values) if a is not None] for values in case.data_sets[0])
        if is_left_out(case.model.graph):
            counts["left out for their operators"] += 1
        elif len(inputs) + len(outputs) < sum(map(len, case.data_sets[0])):
            counts["left out for their types"] += 1
        else:
            write_case(root / case.name, case.model, inputs)
            chosen.append((case, outputs))
    subprocess.run([RUNNER, *(root / case.name for case, _ in chosen)], check=True)
    failures = []
    for case, expected in chosen:
        folder = root / case.name
        fault: str | None
        if (folder / "error.txt").exists():
            verdict, fault = "", (folder / "error.txt").read_text()
        elif RANDOM.match(case.name):
            blank = [[np.zeros_like(x) for x in outputs] for outputs in (outputs_of(folder), expected)]
            verdict, fault = "have the right shapes, and are random", difference(blank[0], blank[1], 0, 0)
        elif DISPUTED.match(case.name):
            runtime = session(folder / "model.onnx")
            given = read(folder / "inputs.safetensors")
            theirs = runtime.run(None, {port.name: given[f"x{i}"] for i, port in enumerate(runtime.get_inputs())})
            verdict, fault = "are disputed, and match ONNX Runtime", difference(outputs_of(folder), theirs, 1e-4, 1e-4)
        else:
            verdict, fault = "passed", difference(outputs_of(folder), expected, case.rtol, case.atol)
        counts["failed" if fault else verdict] += 1
        failures += [f"{case.name}: {fault}"] if fault else []
    print(f"onnx {onnx.__version__}: {counts.total()} cases; " + ", ".join(f"{n} {what}" for what, n in counts.items()))
    return failures


def session(model: Path | bytes) -> Any:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = int(os.environ.get("TAPEGRAD_THREADS", len(os.sched_getaffinity(0))))
    return onnxruntime.InferenceSession(model, options)


def times_of(runtime: Any, feed: dict[str, Array]) -> list[float]:
    times: list[float] = []
    while len(times) < 3 or sum(times) < 2:
        start = time.perf_counter()
        runtime.run(None, feed)
        times.append(time.perf_counter() - start)
    return times


def without_noise(model: onnx.ModelProto) -> onnx.ModelProto:
    """Makes every draw next to zero, since no two runtimes draw the same values."""
    for node in model.graph.node:
        if node.op_type in ("RandomNormalLike", "RandomUniformLike"):
            kept = [attribute for attribute in node.attribute if attribute.name == "dtype"]
            spread = "scale" if "Normal" in node.op_type else "high"
            node.ClearField("attribute")
            node.attribute.extend([*kept, onnx.helper.make_attribute(spread, 1e-30)])
    return model


def nudged(model: onnx.ModelProto) -> onnx.ModelProto:
    """Moves each float weight by one unit in the last place."""
    generator = np.random.default_rng(0)
    for weight in model.graph.initializer:
        values = onnx.numpy_helper.to_array(weight)
        if values.dtype == np.float32 and values.size > 16 and "STFT" not in weight.name:
            moved = np.nextafter(values, values * generator.choice([0, 2], values.shape).astype(np.float32))
            weight.CopyFrom(onnx.numpy_helper.from_array(moved, weight.name))
    return model


def pinned(model: onnx.ModelProto, operator: str, feed: dict[str, Array]) -> onnx.ModelProto:
    """Makes the result of an operator an output, and gives the rest of the graph ONNX Runtime's values in its place."""
    for node in [node for node in model.graph.node if node.op_type == operator]:
        name = node.output[0]
        model.graph.output.add(name=name)
        [values] = session(model.SerializeToString()).run([name], feed)
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
        node.output[0] = model.graph.output[-1].name = name + " as computed"
    return model


def relative_error(found: Array, expected: Array) -> float:
    if found.shape != expected.shape:
        return np.inf
    return float(np.linalg.norm(found - expected) / np.linalg.norm(expected))


def check_models(root: Path, names: list[str]) -> list[str]:
    from huggingface_hub import hf_hub_download, snapshot_download

    generator = np.random.default_rng(0)
    ids = generator.integers(1000, 20000, (8, 64))
    text = [ids, (np.arange(64) < generator.integers(32, 65, (8, 1))).astype(np.int64), np.zeros_like(ids)]
    phonemes = generator.integers(14, 60, (1, 50))
    style = generator.normal(0, 0.1, (1, 256)).astype(np.float32)
    piper = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    speech = [phonemes, np.array([50]), np.array([0.667, 1, 0.8], np.float32)]
    models: list[tuple[str, str, str, list[Array]]] = [
        ("minilm", "Xenova/all-MiniLM-L6-v2", "onnx/model.onnx", text),
        ("minilm-int8", "Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx", text),
        ("piper", "rhasspy/piper-voices", piper, speech),
        ("kokoro", "onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx", [phonemes, style, np.ones(1, np.float32)]),
    ]
    failures = []
    for name, repository, file, inputs in [model for model in models if not names or model[0] in names]:
        folder = root / name
        model = without_noise(onnx.load(hf_hub_download(repository, file)))
        feed = {port.name: x for port, x in zip(model.graph.input, inputs, strict=True)}
        # Kokoro takes the phases of a spectrum that is partly rounding noise, so it is judged before and after that.
        write_case(folder, pinned(model, "STFT", feed), inputs)
        subprocess.run([RUNNER, folder], check=True)
        if (folder / "error.txt").exists():
            failures.append(f"{name}: {(folder / 'error.txt').read_text()}")
            continue
        runtime = session(folder / "model.onnx")
        expected = runtime.run(None, feed)
        # Quantizing, or summing a phase, magnifies any rounding. ONNX Runtime's answer to the least change shows by how
        # much.
        moved = session(nudged(model).SerializeToString()).run(None, feed)
        for index, found in enumerate(outputs_of(folder)):
            error, sensitivity = (relative_error(each, expected[index]) for each in (found, moved[index]))
            print(f"{name}: output {index} has an error of {error:.1e}, beside a sensitivity of {sensitivity:.1e}")
            failures += [] if error <= max(1e-4, 3 * sensitivity) else [f"{name}: output {index} is wrong"]
        own, theirs = np.inf, np.inf
        for _ in range(3):
            subprocess.run([RUNNER, "--time", folder], check=True)
            own = min(own, float((folder / "seconds.txt").read_text()))
            theirs = min(theirs, *times_of(runtime, feed))
        print(f"{name}: {own * 1e3:.1f} ms, and ONNX Runtime's {theirs * 1e3:.1f} ms")
        if names:
            print((folder / "profile.txt").read_text())
        if name == "minilm":
            files = ["*.json", "*.safetensors"]
            own = snapshot_download("sentence-transformers/all-MiniLM-L6-v2", allow_patterns=files)
            subprocess.run([RUNNER.with_name("tune_onnx"), folder / "model.onnx", own], check=True)
    return failures


def check_exports(cases: Path) -> list[str]:
    counts: Counter[str] = Counter()
    failures = []
    for folder in sorted(cases.iterdir()):
        tensors = read(folder / "case.safetensors")
        try:
            onnx.checker.check_model(folder / "model.onnx", full_check=True)
            runtime = session(folder / "model.onnx")
            found = runtime.run(None, {port.name: tensors[port.name] for port in runtime.get_inputs()})
            expected = [tensors[port.name] for port in runtime.get_outputs()]
            largest = max(np.abs(x[np.isfinite(x)].astype(np.float64)).max(initial=0) for x in expected)
            fault = difference(found, expected, 1e-4, 1e-4 * largest)
        except onnxruntime.capi.onnxruntime_pybind11_state.NotImplemented:
            counts["are valid, but ONNX Runtime lacks a kernel for their dtype"] += 1
            continue
        except Exception as error:
            fault = str(error)[:400]
        counts["failed" if fault else "passed"] += 1
        failures += [f"{folder.name}: {fault}"] if fault else []
    print(f"ONNX Runtime {onnxruntime.__version__}: " + ", ".join(f"{n} {what}" for what, n in counts.items()))
    return failures if counts else ["there are no cases"]


def check_bench(root: Path, names: list[str]) -> list[str]:
    subprocess.run([PROGRAMS / "tapegrad-bench", "--export", root, *names], check=True)
    for folder in sorted(root.iterdir()):
        theirs = np.median(times_of(session(folder / "model.onnx"), {"x": read(folder / "case.safetensors")["x"][:1]}))
        own = subprocess.check_output([PROGRAMS / "tapegrad-bench", "--infer", "--compile", folder.name], text=True)
        print(f"{own.strip()} ms, and ONNX Runtime's {theirs * 1e3:.4f} ms")
    return check_exports(root)


def check_classify(root: Path) -> list[str]:
    generator = np.random.default_rng(0)
    pictures = generator.integers(0, 17, (50, 64))
    np.savetxt(root / "rows.csv", pictures, "%d", ",")
    command: list[str | Path] = [PROGRAMS / "classify", "--out", root]
    subprocess.run([*command, "--epochs", "2", "--export", root / "net.onnx"], check=True, stdout=subprocess.DEVNULL)
    lines = subprocess.check_output([*command, "--predict", root / "rows.csv"], text=True).splitlines()
    [logits] = session(root / "net.onnx").run(None, {"pictures": pictures.reshape(-1, 1, 8, 8).astype(np.float32)})
    chances = np.exp(logits).max(1) / np.exp(logits).sum(1)
    expected = [f": {digit} ({chance:.2f})" for digit, chance in zip(logits.argmax(1), chances, strict=True)]
    return [f"{line}, not{end}" for line, end in zip(lines, expected, strict=True) if not line.endswith(end)]


def main() -> None:
    with tempfile.TemporaryDirectory() as root:
        match sys.argv[1:]:
            case ["nodes", *names]:
                failures = check_nodes(Path(root), names)
            case ["models", *names]:
                failures = check_models(Path(root), names)
            case ["exports", folder]:
                failures = check_exports(Path(folder))
            case ["bench", *names]:
                failures = check_bench(Path(root), names)
            case ["classify"]:
                failures = check_classify(Path(root))
            case _:
                sys.exit(__doc__)
    sys.exit("\n".join(failures) or None)


if __name__ == "__main__":
    main()
