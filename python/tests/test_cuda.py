"""Finding NVIDIA's libraries. None of this needs a GPU."""

import os
import subprocess
import sys


def test_the_wheels_that_python_can_import_are_searched_without_activation(tmp_path):
    library = tmp_path / "nvidia" / "cu13" / "lib" / "libcufft.so.12"
    library.parent.mkdir(parents=True)
    library.write_text("not a library")
    env = {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    program = "import tapegrad; print(tapegrad.cuda_libraries())"
    report = subprocess.run([sys.executable, "-c", program], env=env, check=True, capture_output=True, text=True).stdout
    assert f"{library} does not load" in report
