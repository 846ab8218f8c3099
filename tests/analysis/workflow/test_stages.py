"""Sizes are in GiB here, so that each figure can be worked out by eye."""

import re

import pytest

from weightsmith.analysis.workflow.report import Picture, WorkflowReport
from weightsmith.analysis.workflow.stages import Job, Machine, Smaller, Stage, Weights, place

GIB = 2**30


def stage(job, weights, estimate, uses_card=True, **formats):
    sizes = [Smaller(name, size * GIB) for name, size in formats.items()]
    sizes += [Smaller(name, (size - 1) * GIB, "modulation") for name, size in formats.items()]
    files = (Weights("a\x1b.gguf", None, "float16", weights * GIB, sizes),)
    return Stage(job, files, estimate * GIB, uses_card)


def report(vram, ram, encoder_on_card=True):
    stages = [
        stage(Job.ENCODE, 9, 0, encoder_on_card),
        stage(Job.SAMPLE, 20, 4, q8=11, q4=6),
        stage(Job.DECODE, 1, 11),
    ]
    machine = Machine("card", vram * GIB, ram * GIB, GIB, GIB, True)
    return WorkflowReport(Picture(64, 64), machine, place(stages, machine))


STAYS, TILES, NO_RAM = "stays on the card", "decodes in tiles", "runs out of RAM"


@pytest.mark.parametrize(
    ("vram", "ram", "summaries", "ram_used"),
    [
        (25, 64, [STAYS, STAYS, STAYS], [7, 10, 17]),
        (24, 64, [STAYS, "streams 1.00 GiB from RAM", STAYS], [8, 11, 18]),
        (12, 64, [STAYS, "streams 13.00 GiB from RAM", TILES], [20, 23, 29]),
        (12, 22, [STAYS, NO_RAM, NO_RAM], [20, 23, 29]),
        (48, 1, [STAYS, STAYS, STAYS], [0, 0, 0]),
    ],
)
def test_the_card_takes_what_fits_and_ram_the_rest(vram, ram, summaries, ram_used):
    stages = report(vram, ram).to_json()["stages"]
    assert [each["summary"] for each in stages] == summaries
    assert [each["needed_ram_bytes"] / GIB for each in stages] == ram_used


def test_streaming_is_not_called_enough_when_the_work_alone_is_too_much():
    first_line = str(report(4, 64)).splitlines()[0]
    assert first_line == "Sampling streams 20.00 GiB from RAM and may run out of VRAM."


def test_an_encoder_on_the_cpu_takes_ram_and_leaves_the_card_to_the_others():
    encoding = report(25, 64, encoder_on_card=False).to_json()["stages"][0]
    assert (encoding["verdict"], encoding["needed_vram_bytes"]) == ("runs in RAM", 0)
    assert encoding["needed_ram_bytes"] == 10 * GIB


@pytest.mark.parametrize(
    ("vram", "listed"),
    [
        (16, ["q8", "q4"]),
        (15, ["q4", "q8 with include=modulation"]),
        (10, ["q4 with include=modulation"]),
        (9, []),
    ],
)
def test_only_the_formats_that_stay_are_listed(vram, listed):
    text = str(report(vram, 64))
    assert re.findall(r"^    (q.*?)  ", text, re.MULTILINE) == listed
    assert ("less exact" in text) == (vram in (10, 15))
    assert ("The smallest is q4 with include=modulation, at 5.00 GiB" in text) == (not listed)
    assert "\x1b" not in text
