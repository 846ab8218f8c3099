import itertools

import pytest

from weightsmith.analysis.training.job import Choices
from weightsmith.analysis.training.planning import plan_training
from weightsmith.analysis.training.search.schedule import USUAL_SLOTS, play
from weightsmith.tests.analysis.training.profiles import NOTHING, write_profile


@pytest.fixture
def even(tmp_path):
    """Plan layers that take 1 µs forward and 2 backward, with free transfers."""
    write_profile(tmp_path, {"tp1_mbs1": (NOTHING, (1, 2, 0, 0, 0, 1, 0, 0), NOTHING, NOTHING)})
    return lambda pp, vpp, micro_batches: plan_training(
        profile=tmp_path,
        layers=pp * vpp,
        devices=pp,
        global_batch_size=micro_batches,
        choices=Choices(pp=pp, vpp=vpp, recompute="none"),
    )


@pytest.mark.parametrize(
    ("pp", "vpp", "micro_batches"), [(1, 1, 3), (4, 1, 2), (4, 1, 9), (2, 2, 2), (4, 3, 12)]
)
def test_playing_the_schedule_gives_the_formulas_time_and_memory(even, pp, vpp, micro_batches):
    plan = even(pp, vpp, micro_batches).plan
    timeline = play(plan, micro_batches)
    end_us = max(slots[-1].end_us for slots in timeline)
    assert end_us == pytest.approx(plan.iteration_us) == 3 * (vpp * micro_batches + pp - 1)
    for stage, slots in zip(plan.stages, timeline, strict=True):
        assert len({slot[:3] for slot in slots}) == 2 * vpp * micro_batches
        assert all(a.end_us <= b.start_us for a, b in itertools.pairwise(slots))
        held = itertools.accumulate(1 if slot.kind == "forward" else -1 for slot in slots)
        assert max(held) == pytest.approx(vpp * stage.in_flight)


def test_the_reports_timeline_is_bounded(even):
    timeline = even(32, 1, 100_000).to_json()["timeline"]
    assert timeline["micro_batches"] == 100_000
    assert sum(map(len, timeline["stages"])) == 2 * 32 * timeline["shown_micro_batches"]
    assert 0 < sum(map(len, timeline["stages"])) <= USUAL_SLOTS
    assert even(256, 1, 256).to_json()["timeline"] is None
