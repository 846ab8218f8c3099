"""Time Fit Workflow on the headers of released models, each with T5-XXL and a VAE.

    COMFYUI=/path/to/ComfyUI python benchmarks/fit_workflow.py

The files are ComfyUI's own networks at their true sizes, over zeros that take no disk.
"""

from __future__ import annotations

import os
import sys
import tempfile
import time
from pathlib import Path

ROUNDS = 3
GIB = 2**30


def main() -> None:
    sys.path.insert(0, os.environ["COMFYUI"])
    from comfy.cli_args import args

    args.cpu = True
    from weightsmith import open_checkpoint
    from weightsmith.analysis.workflow.report import Picture
    from weightsmith.nodes.host.unloaded.workflow_fit import Workflow, fit_workflow
    from weightsmith.tests.nodes import released

    with tempfile.TemporaryDirectory() as scratch:
        encoder = released.write(Path(scratch, "t5.safetensors"), released.t5_xxl())
        vae = released.write(Path(scratch, "vae.safetensors"), released.wan_vae())
        for family in released.SETTINGS:
            model = released.write(Path(scratch, "m.safetensors"), released.diffusion_model(family))
            seconds = []
            for _ in range(ROUNDS):
                start = time.process_time()
                first, second, third = map(open_checkpoint, (model, encoder, vae))
                workflow = Workflow([first], [second], third)
                fit_workflow(workflow, Picture(1024, 1024), 12 * GIB, 32 * GIB).to_json()
                seconds.append(time.process_time() - start)
            print(f"{family:12}first {seconds[0]:.2f} s of CPU time, best {min(seconds):.2f} s")


if __name__ == "__main__":
    main()
