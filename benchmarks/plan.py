"""Fit the estimate's two constants to published A100 times, and time the search.

python -P benchmarks/plan.py PUBLISHED_JSON [CONFIG_JSON ...]
"""

import argparse
import json
import time
from pathlib import Path
from typing import Any

from scipy.optimize import least_squares

from weightsmith.analysis.model.facts import Facts, LenientConfig
from weightsmith.analysis.training.accelerators import describe_accelerator
from weightsmith.analysis.training.job import Job, Sharding, Strategy
from weightsmith.analysis.training.planning import plan_training
from weightsmith.analysis.training.search.pipeline import Pipeline
from weightsmith.analysis.training.shape.from_config import shape_from_config
from weightsmith.analysis.training.workload.estimated import Estimated
from weightsmith.analysis.training.workload.formulas import FITTED, Constants

FITTED_MODELS = ("22B", "530B")  # the others are held out
VOCABULARY = 51_200  # the paper's
SETTINGS = {"full": (False, "full"), "sp_and_selective": (True, "selective")}


def predicted_s(row: dict[str, Any], setting: str, constants: Constants) -> float:
    config = {"n_embd": row["hidden"], "n_head": row["heads"], "n_layer": row["layers"]}
    facts = Facts(LenientConfig(config | {"model_type": "gpt2", "vocab_size": VOCABULARY}))
    tp, pp, vpp, dp = (row[key] for key in ("tp", "pp", "vpp", "dp"))
    job = Job(row["layers"], row["seq"], row["global_batch"], tp * pp * dp, 8, "fp16")
    workload = Estimated(
        shape_from_config(facts, Path()),
        job,
        describe_accelerator("a100-80gb"),
        flash_attention=False,
        constants=constants,
    )
    sp, recompute = SETTINGS[setting]
    strategy = Strategy(Sharding(tp, sp, 1, row["mbs"]), pp, dp, vpp, 0, recompute)
    split = ((row["layers"] // (pp * vpp),) * pp,) * vpp
    return Pipeline(workload, job, strategy).plan(split).iteration_us / 1e6


def error(row: dict[str, Any], setting: str, constants: Constants) -> float:
    return predicted_s(row, setting, constants) / float(row["a100_iteration_s"][setting]) - 1


def fit(rows: list[dict[str, Any]]) -> None:
    fitted = [(row, s) for row in rows if row["model"] in FITTED_MODELS for s in SETTINGS]
    result = least_squares(lambda x: [error(*case, Constants(*x)) for case in fitted], FITTED)
    print(f"least squares: {Constants(*(round(float(x), 3) for x in result.x))}\nin use: {FITTED}")
    for row in rows:
        for setting in SETTINGS:
            published = row["a100_iteration_s"][setting]
            print(
                f"{row['model']:>5} {setting:17} published {published:6.2f} s"
                f"  estimated {predicted_s(row, setting, FITTED):6.2f} s"
                f"  {error(row, setting, FITTED):+6.1%}"
                f"  {'fitted' if row['model'] in FITTED_MODELS else 'held out'}"
            )


def time_search(config: Path) -> None:
    for limit in ("80G", "16G", "1G", "9000T"):
        start = time.process_time()
        report = plan_training(config, layers=80, devices=1024, memory_limit=limit)
        print(
            f"{config}: 80 layers, 1,024 devices, {limit}: {report.strategies_considered:,} "
            f"strategies in {time.process_time() - start:.2f} s of CPU time"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("published", type=Path)
    parser.add_argument("configs", type=Path, nargs="*")
    arguments = parser.parse_args()
    fit(json.loads(arguments.published.read_text(encoding="utf-8"))["activations"]["rows"])
    for config in arguments.configs:
        time_search(config)


if __name__ == "__main__":
    main()
