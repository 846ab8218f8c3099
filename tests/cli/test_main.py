import os
import subprocess
import sys

import numpy as np
from safetensors.numpy import save_file


def test_a_reader_that_stops_early_causes_no_traceback(tmp_path):
    save_file({"weight": np.zeros(2)}, tmp_path / "model.safetensors")
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "weightsmith", "inspect", "model.safetensors", "--no-cache"]
    done = subprocess.run(command, cwd=tmp_path, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (0, b"")
