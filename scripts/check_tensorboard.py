#!/usr/bin/env python3
"""Has TensorBoard read what the examples log, also after a kill and a resume. It needs the package `tensorboard`.

Build the examples first with `cargo build --release`, or set PROFILE=debug for those that `cargo test` has built.
"""

import os
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.util.tensor_util import make_ndarray

TARGET = Path(os.environ.get("CARGO_TARGET_DIR", Path(__file__).parent.parent / "target"))
PROGRAMS = TARGET / os.environ.get("PROFILE", "release")


def read(folder: Path) -> dict[str, list[tuple[int, Any]]]:
    """The steps and values of each tag, as TensorBoard would show them."""
    log = EventAccumulator(str(folder), size_guidance={"tensors": 0}).Reload()
    return {tag: [(e.step, make_ndarray(e.tensor_proto)) for e in log.Tensors(tag)] for tag in log.Tags()["tensors"]}


def check_every_kind(folder: Path) -> None:
    subprocess.run([PROGRAMS / "unet", "--steps", "3", "--out", folder], check=True, stdout=subprocess.DEVNULL)
    log = read(folder)
    assert [step for step, _ in log["psnr/training"]] == [0, 1, 2]
    width, height, png = log["denoised"][0][1]
    assert (width, height, png[:4]) == (b"272", b"102", b"\x89PNG")
    assert log["weights/1.weight"][0][1][:, 2].sum() == 3 * 16
    assert b"trainable" in log["model/text_summary"][0][1].item()


def check_resuming(folder: Path) -> None:
    command = [str(PROGRAMS / "gpt"), "--steps", "60", "--save-every", "25", "--resume", "--out", str(folder)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as run:
        while run.poll() is None and not (folder.exists() and len(read(folder).get("loss/training", [])) > 27):
            time.sleep(0.01)
        run.kill()
    # A machine that loses power can also leave part of a record.
    with max(folder.glob("events.*")).open("ab") as file:
        file.write(b"\x20\x00\x00")
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    assert [step for step, _ in read(folder)["loss/training"]] == list(range(60))


def main() -> None:
    for check in [check_every_kind, check_resuming]:
        with tempfile.TemporaryDirectory() as folder:
            check(Path(folder) / "run")
    print("TensorBoard reads the examples' logs.")


if __name__ == "__main__":
    main()
