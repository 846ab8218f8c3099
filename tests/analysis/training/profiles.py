"""Profiles and configs for the planner's tests."""

import json

from weightsmith.analysis.training.job import Choices
from weightsmith.analysis.training.planning import plan_training
from weightsmith.tests.support import shared

HEADER = (
    "config,block_name,forward-compute,backward_compute,input_size,output_size,weights,"
    "activations,fwd_reserved,bwd_reserved"
)
NAMES = "embedding", "transformer_block", "final_norm", "post_process"
NOTHING = (0,) * 8
JOB = {"layers": 32, "seq_length": 4096, "global_batch_size": 64, "devices": 16}


def tinker_folder():
    return shared("inspect/cost/tinker")


def published(name):
    return json.loads(shared("inspect/cost/published.json").read_text())[name]


def write_profile(folder, configs, intra=(10,), inter=None):
    """Write the four blocks' figures under each config, and bandwidths for 1, 2, 4... MiB."""
    lines = [HEADER]
    for config, blocks in configs.items():
        for name, figures in zip(NAMES, blocks, strict=True):
            lines.append(",".join(map(str, (f"model_{config}", name, *figures))))
    (folder / "profiled_data.csv").write_text("\n".join(lines))
    for name, speeds in (("intra", intra), ("inter", inter)):
        if speeds:
            rows = ([1 << i for i in range(len(speeds))], speeds)
            text = "\n".join(",".join(map(str, row)) for row in rows)
            (folder / f"p2p_{name}_node.csv").write_text(text)
    return folder


def write_config(folder, **config):
    (folder / "config.json").write_text(json.dumps(config))
    return folder / "config.json"


def cost(model=None, *, layout, **job):
    """Return the detailed JSON of one layout. What is left out of it is off."""
    plain = {"tp": 1, "ep": 1, "mbs": 1, "zero": 0, "recompute": "none"}
    if "stage_layers" not in layout:
        plain |= {"pp": 1, "vpp": 1, "even_stages": True}
    report = plan_training(model, choices=Choices(**plain | layout), detail=True, **job)
    assert report.strategies_considered == 1
    return report.to_json()["plan"]
