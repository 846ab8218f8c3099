"""The outcome of planning as a report: its layout, its text and its JSON."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ...core.errors import PlanError
from ...core.files import check_output
from ...core.layout import Layout
from ...core.staging import staged_file
from . import text as report_text
from .megatron import VOCABULARY_STEP
from .outcome import Outcome
from .search.plan import Plan, Run, Stage
from .search.schedule import play, shown_micro_batches
from .shape.sizes import TOWER_KEYS

STAGE_TERMS = (
    *("receive_us", "send_us"),
    *("in_flight_mib", "recomputed_mib", "gathered_mib", "reserved_mib"),
)


class PlanReport(Outcome):
    @property
    def layout(self) -> Layout:
        """The winner, as `reshard` takes it. Raises PlanError if nothing fits."""
        if not self.fits:
            raise PlanError(report_text.nothing_fits(self))
        return self._layout_of(self.plan)

    @property
    def layout_settings(self) -> dict[str, Any]:
        """The winner's layout file: its layout, and the options that its flags rely on."""
        return self._layout_json(self.layout)

    def save_layout(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        content = json.dumps(self.layout_settings).encode() + b"\n"
        check_output(Path(path), overwrite=overwrite)
        with staged_file(Path(path), len(content), overwrite=overwrite) as file:
            file.write(content)

    def __str__(self) -> str:
        return report_text.describe(self)

    def to_json(self) -> dict[str, Any]:
        job, rejected = self.plan.job, self.rejected
        measured = "tinker" if job.tinker_compatible else "profile"
        sizes = job.sizes(None, None)
        return {
            "source": self.source,
            "method": "estimate" if self.shape else measured,
            "params": self.shape.params if self.shape else None,
            "accelerator": asdict(self.accelerator) if self.shape else None,
            "job": asdict(job)
            | {"master_multiplier": sizes.master, "optimizer_multiplier": sizes.optimizer},
            "memory_limit_mib": self.memory_limit_mib,
            "strategies_considered": self.strategies_considered,
            "fits": self.fits,
            "best": [self._plan_json(plan) for plan in self.best],
            "rejected": rejected
            and self._plan_json(rejected) | {"reason": report_text.why_rejected(self, rejected)},
            "plan": self._plan_json(self.plan),
            "timeline": _timeline_json(self.plan),
            "megatron_flags": self.megatron_flags,
            "megatron_environment": self.megatron_environment,
            "notes": list(self.notes),
        }

    def _layout_of(self, plan: Plan) -> Layout:
        tp, ep = plan.strategy.sharding.tp, plan.strategy.sharding.ep
        towers = (self.shape.tower_tp(key, tp) if self.shape else tp for key in TOWER_KEYS)
        vit_tp, audio_tp = (0 if own == tp else own for own in towers)
        return Layout(
            plan.split, tp_size=tp, ep_size=ep, vit_tp_size=vit_tp, audio_tp_size=audio_tp
        )

    def _layout_json(self, layout: Layout) -> dict[str, Any]:
        settings = layout.to_json()
        if self.shape and self.shape.vocabulary % layout.tp_size:
            settings["make_vocab_size_divisible_by"] = VOCABULARY_STEP
        if self.needs_engine_names:
            settings["transformer_engine"] = True
        return settings

    def _plan_json(self, plan: Plan) -> dict[str, Any]:
        strategy, sharding = plan.strategy, plan.strategy.sharding
        return {
            "label": str(strategy),
            **sharding._asdict(),
            "sp": int(sharding.sp),
            "pp": strategy.pp,
            "vpp": strategy.vpp,
            "dp": strategy.dp,
            "micro_batches": plan.micro_batches,
            "layers": [stage.layers for stage in plan.stages],
            "zero": strategy.zero,
            "dist_opt": int(strategy.zero > 0),
            "recompute": int(strategy.recompute == "full"),
            "recompute_granularity": strategy.recompute,
            "iteration_us": plan.iteration_us,
            "bubble_us": plan.bubble_us(plan.slowest),
            "bubble_ratio": plan.bubble_ratio,
            "tokens_per_s": plan.tokens_per_s,
            "tokens_per_device_per_s": plan.tokens_per_s / plan.job.devices,
            "peak_memory_mib": plan.peak_mib,
            "time_us": plan.times_us,
            "layout": self._layout_json(self._layout_of(plan)),
            "stages": [
                _stage_json(plan, stage) | (_detail_json(plan, stage) if self.detail else {})
                for stage in plan.stages
            ],
        }


def _stage_json(plan: Plan, stage: Stage) -> dict[str, Any]:
    return {
        "stage": stage.index,
        "layers": stage.layers,
        "in_flight": stage.in_flight,
        "peak_memory_mib": stage.peak_mib,
        "memory_mib": stage.memory_mib,
        "micro_batch_us": stage.time_us,
        "time_us": stage.times_us,
        "iteration_us": plan.stage_iteration_us(stage),
    }


def _detail_json(plan: Plan, stage: Stage) -> dict[str, Any]:
    strategy = plan.strategy
    return {
        "devices": strategy.sharding.tp * strategy.dp,
        "optimizer_shards": strategy.dp if strategy.zero else 1,
        "bubble_us": plan.bubble_us(stage),
        "terms": stage.terms._asdict() | {key: getattr(stage, key) for key in STAGE_TERMS},
        "blocks": [_run_json(run) for run in stage.runs],
    }


def _run_json(run: Run) -> Mapping[str, Any]:
    return {
        "name": run.block.name,
        "count": run.count,
        "chunk": run.chunk,
        "in_flight": run.in_flight,
        "time_us": run.terms.time_us,
        "memory_mib": run.terms.memory_mib(run.in_flight),
        "reserved_mib": run.block.reserved_mib,
        **run.terms._asdict(),
    }


def _timeline_json(plan: Plan) -> dict[str, Any] | None:
    if (shown := shown_micro_batches(plan)) is None:
        return None
    stages = play(plan, shown)
    return {
        "micro_batches": plan.micro_batches,
        "shown_micro_batches": shown,
        "end_us": round(max(slots[-1].end_us for slots in stages), 3),
        "stages": [
            [[*slot[:3], round(slot.start_us, 3), round(slot.end_us, 3)] for slot in slots]
            for slots in stages
        ],
    }
