#!/usr/bin/env python3
"""Measures what it costs to refuse hostile files, and how the cost of sound ones grows with their size.

    cargo build --release --example read && scripts/check_limits.py target/release/examples/read

It fails unless each hostile file is refused by name within its allowance of CPU time and memory, and unless ten times
the size takes at most ten times the memory and, with a half to spare for noise, the time. It needs Linux.
"""

import gzip
import io
import os
import struct
import subprocess
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path

MIB = 1 << 20
# The longest header that is read at all, less some room.
HEADER = 100_000_000 - 100
# More opcodes than a pickle may have, unless its file is larger still.
OPCODES = 17 * MIB
# The seconds and MiB that a refusal may take. Weight files get more, as their headers may hold whole vocabularies.
WEIGHT_FILES = (".safetensors", ".json", ".npy", ".npz", ".pt", ".gguf")
WEIGHT_ALLOWANCE = (3, 600)
DATA_ALLOWANCE = (1, 100)


def safetensors(header: bytes, data: bytes = b"") -> bytes:
    return struct.pack("<Q", len(header)) + header + data


def members(count: int, value: Callable[[int], str]) -> bytes:
    return ("{" + ",".join(f'"{index:x}":{value(index)}' for index in range(count)) + "}").encode()


def bytes_tensor(size: int, shape: str) -> Callable[[int], str]:
    return lambda index: f'{{"dtype":"U8","shape":[{shape}],"data_offsets":[{index * size},{index * size + size}]}}'


def npy(shape: bytes, data: bytes = b"") -> bytes:
    header = b"{'descr':'|u1','fortran_order':False,'shape':(" + shape + b")}"
    return b"\x93NUMPY\2\0" + struct.pack("<I", len(header)) + header + data


def zipped(entries: Iterable[tuple[str, bytes]], method: int = zipfile.ZIP_DEFLATED) -> bytes:
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w", method, compresslevel=1) as archive:
        for name, data in entries:
            archive.writestr(name, data)
    return out.getvalue()


def torch(pickle: bytes, storages: Iterable[bytes] = (), method: int = zipfile.ZIP_DEFLATED) -> bytes:
    entries = [(f"a/data/{key}", data) for key, data in enumerate(storages)]
    return zipped([("a/data.pkl", b"\x80\2" + pickle + b"."), *entries], method)


def torch_tensor(key: int, size: int) -> bytes:
    length, name = b"J" + struct.pack("<i", size), b"U%c%d" % (len(str(key)), key)
    storage = b"(U\7storagectorch\nByteStorage\n" + name + b"U\3cpu" + length + b"tQ"
    return b"ctorch._utils\n_rebuild_tensor_v2\n(" + storage + b"K\0" + length + b"\x85K\1\x85tR"


def text(value: bytes) -> bytes:
    return struct.pack("<Q", len(value)) + value


def gguf(tensors: int, values: int, body: bytes) -> bytes:
    return b"GGUF" + struct.pack("<IQQ", 3, tensors, values) + body


def gguf_list(kind: int, count: int, item: bytes) -> bytes:
    """A list, and then the end of the file where a second key should be."""
    return gguf(0, 2, text(b"k") + struct.pack("<IIQ", 9, kind, count) + item * count)


def gguf_tensors(count: int, size: int) -> bytes:
    entries = (text(b"%x" % index) + struct.pack("<IQIQ", 1, size, 24, index * size) for index in range(count))
    header = gguf(count, 0, b"".join(entries))
    return header + bytes(-len(header) % 32 + count * size)


def gzipped(start: bytes, unit: bytes, mebibytes: int) -> bytes:
    return gzip.compress(start) + gzip.compress(unit * (MIB // len(unit))) * mebibytes


def png(side: int, rows: int, profile: int = 0) -> bytes:
    """An RGBA picture of zeros that holds `rows` of its rows, with a colour profile of `profile` bytes."""

    def chunk(kind: bytes, data: bytes) -> bytes:
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    chunks = [chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 8, 6, 0, 0, 0))]
    chunks += [chunk(b"iCCP", b"p\0\0" + zlib.compress(bytes(profile)))] if profile else []
    chunks += [chunk(b"IDAT", zlib.compress(bytes((4 * side + 1) * rows))), chunk(b"IEND", b"")]
    return b"\x89PNG\r\n\x1a\n" + b"".join(chunks)


def jpeg(side: int) -> bytes:
    """The headers of a colour picture, and no data."""
    frame = b"\x08" + struct.pack(">HH", side, side) + b"\3\1\x11\0\2\x11\0\3\x11\0"
    tables = [(0xC4, bytes([kind, 1]) + bytes(16)) for kind in (0, 16)]
    segments = [(0xDB, b"\0" + b"\1" * 64), (0xC0, frame), *tables, (0xDA, b"\3\1\0\2\0\3\0\0\x3f\0")]
    return b"\xff\xd8" + b"".join(struct.pack(">BBH", 255, kind, len(data) + 2) + data for kind, data in segments)


HOSTILE: dict[str, Callable[[], bytes]] = {
    "claim.safetensors": lambda: safetensors(members(1, bytes_tensor(1 << 40, str(1 << 40)))),
    "claim-many.safetensors": lambda: safetensors(members(1_000_000, bytes_tensor(1, "1"))),
    "claim-ranks.safetensors": lambda: safetensors(members(500_000, bytes_tensor(1, "1," * 63 + "1"))),
    "rank.safetensors": lambda: safetensors(members(1, bytes_tensor(1, "1," * (HEADER // 2) + "1"))),
    "metadata.safetensors": lambda: safetensors(b'{"__metadata__":' + members(1_400_000, lambda _: '""') + b"}"),
    "nested.safetensors": lambda: safetensors(b'{"x":' + b"[" * HEADER),
    "values.json": lambda: b'{"x":[' + b'{"":0},' * (HEADER // 7) + b"0]}",
    "nested.json": lambda: b'{"weight_map":' + b"[" * (HEADER // 2) + b"]" * (HEADER // 2) + b"}",
    "shards.json": lambda: b'{"weight_map":' + members(1_000_000, lambda index: f'"{index:040}"') + b"}",
    "claim.npy": lambda: npy(b"1000000,1000000"),
    "rank.npy": lambda: npy(b"1," * (HEADER // 2)),
    "bomb.npz": lambda: zipped([("x.npy", npy(b"%d," % (1024 * MIB), bytes(1024 * MIB)))]),
    "claim.npz": lambda: zipped([("x.npy", npy(b"%d," % (60 * MIB), bytes(63 * MIB)))]),
    "claim.pt": lambda: torch(torch_tensor(0, 1 << 29), [b"0"]),
    "nested.pt": lambda: torch(torch_tensor(0, 1) + b"\x85" * 3 * MIB, [b"0"]),
    "values.pt": lambda: torch(b"N" * OPCODES),
    "memo.pt": lambda: torch(b"N" + b"\x94" * OPCODES),
    "links.pt": lambda: torch(b"((]" + b"2" * 15 * MIB + b"tt"),
    "doubling.pt": lambda: torch(b"(" + torch_tensor(0, 1) + b"N" * MIB + b"t" + b"2\x86" * 60, [b"0"]),
    "tensors.pt": lambda: torch(torch_tensor(0, 1) + b"2\x86" * 20, [b"0"]),
    "claim.gguf": lambda: gguf(1 << 60, 1 << 60, b""),
    "nested.gguf": lambda: gguf(0, 1, text(b"k") + b"\x09\0\0\0" + struct.pack("<IQ", 9, 1) * MIB),
    "strings.gguf": lambda: gguf_list(8, 10_000_000, text(b"a")),
    "vocabulary.gguf": lambda: gguf_list(8, 4_000_000, text(b"12345678")),
    "bytes.gguf": lambda: gguf_list(0, 95 * MIB, b"\0"),
    "not-text.gguf": lambda: gguf_list(8, 2, text(b"\xff" * 45 * MIB)),
    "tensors.gguf": lambda: gguf_tensors(400_000, 32)[:-1],
    "claim.idx": lambda: b"\0\0\x08\2" + b"\xff" * 8,
    "bomb.idx": lambda: gzipped(b"\0\0\x08\1\xff\0\0\0", b"\0", 4080),
    "bomb.csv": lambda: gzipped(b"x,y\n", b"0,0\n", 4096),
    "zeros.csv": lambda: gzipped(b"", b"\0", 63),
    "cells.csv": lambda: gzipped(b"", b",", 63),
    "claim.csv": lambda: b"x," * 100_000 + b"\n" + b"1,2\n" * 100_000,
    "bomb.png": lambda: png(8000, 8000),
    "claim.png": lambda: png(4000, 3999),
    "profile.png": lambda: png(1, 0, 256 * MIB),
    "claim.jpg": lambda: jpeg(8000) + b"\xff\xd9",
    "short.jpg": lambda: jpeg(4000),
    "claim.bmp": lambda: b"BM" + struct.pack("<IIIIiiHH", 54, 0, 54, 40, 4500, 4500, 1, 24) + bytes(24),
    "claim.pgm": lambda: b"P5 100000 100000 255\n",
}

# Each takes a scale of 1 or 10.
SOUND: dict[str, Callable[[int], bytes]] = {
    "large.safetensors": lambda n: safetensors(members(n, bytes_tensor(80 * MIB, str(80 * MIB))), bytes(80 * MIB * n)),
    "many.safetensors": lambda n: safetensors(members(20_000 * n, bytes_tensor(1, "1")), bytes(20_000 * n)),
    "many.pt": lambda n: torch(
        b"(" + b"".join(torch_tensor(key, 4096) for key in range(3000 * n)) + b"l",
        [bytes(4096)] * 3000 * n,
        zipfile.ZIP_STORED,
    ),
    "many.npz": lambda n: zipped((f"{key}.npy", npy(b"1,", b"0")) for key in range(5000 * n)),
    "many.gguf": lambda n: gguf_tensors(8000 * n, 1024),
    "large.idx": lambda n: gzip.compress(b"\0\0\x08\1" + struct.pack(">I", 5 * MIB * n) + os.urandom(5 * MIB * n), 1),
    "long.csv": lambda n: b"x;y;z\n" + b"1,5;-2;1234,25\n" * 100_000 * n,
    "wide.csv": lambda n: (b"17," * 10_000 * n + b"0\n") * 30,
}


def measure(program: str, path: Path) -> tuple[float, float, str]:
    """The CPU seconds, the peak MiB and the error message of one reading."""
    process = subprocess.Popen([program, path], stderr=subprocess.PIPE, text=True, errors="replace")
    assert process.stderr
    message = process.stderr.read().strip()
    _, _, usage = os.wait4(process.pid, 0)
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, message


def write(path: Path, make: Callable[..., bytes], *arguments: int) -> Path:
    """Makes the file in a process of its own, since a program's peak memory starts from its parent's."""
    if (child := os.fork()) == 0:
        path.write_bytes(make(*arguments))
        os._exit(0)
    os.waitpid(child, 0)
    return path


def main(program: str, folder: Path) -> bool:
    verdicts = []

    def report(passed: bool, line: str) -> None:
        verdicts.append(passed)
        print(f"{'ok' if passed else 'FAILED':6} {line}", flush=True)

    for name, hostile in HOSTILE.items():
        seconds, mebibytes, message = measure(program, write(folder / name, hostile))
        _, named, cause = message.partition(f"{name}: ")
        most_seconds, most_mebibytes = WEIGHT_ALLOWANCE if name.endswith(WEIGHT_FILES) else DATA_ALLOWANCE
        passed = bool(named) and seconds < most_seconds and mebibytes < most_mebibytes
        report(passed, f"{name:24} {seconds:5.2f} s {mebibytes:4.0f} MiB  {cause[:80] or message}")
    for name, sound in SOUND.items():
        paths = (write(folder / name, sound, scale) for scale in (1, 10))
        small, large = (min(measure(program, path) for _ in range(3)) for path in paths)
        time, memory, message = large[0] / small[0], large[1] / small[1], small[2] + large[2]
        report(
            not message and time <= 15 and memory <= 10,
            f"{name:24} {time:4.1f} times the time, {memory:4.1f} times the memory {message}",
        )
    return all(verdicts)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(not main(sys.argv[1], Path(scratch)))
