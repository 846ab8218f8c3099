"""The charts on the page that --html writes, opened as a file with no network."""

import gzip
import json
import random
import re

import pytest
import torch
from safetensors.torch import save_file

from weightsmith.cli.common.html_page import render_page
from weightsmith.cli.main import main
from weightsmith.tests.analysis.models import (
    published,
    sparse_model,
    sparse_wan,
    write_model,
)
from weightsmith.tests.support import shared

MARKUP = "</script><!--<script><img src=x onerror=window.injected=1>{{report}}&amp;"
GIB = 1 << 30


@pytest.fixture
def visit(chromium, tmp_path):
    """Open a page's file. Any error, and any request beyond that file, fails the test."""
    context = chromium.new_context(offline=True, permissions=["clipboard-read", "clipboard-write"])
    page, faults = context.new_page(), []
    page.on("pageerror", lambda error: faults.append(error.stack))
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.on(
        "request", lambda r: r.url.endswith(".html") or r.url[:5] == "data:" or faults.append(r)
    )

    def open_page(path):
        page.goto(path.as_uri())
        assert not faults
        settle(page)
        return page

    yield open_page
    assert page.evaluate("window.injected") is None
    assert not page.locator("img").count()
    context.close()
    assert not faults


@pytest.fixture
def command(visit, tmp_path, capsys):
    """Run a command, and return its page and its JSON."""

    def run(*arguments):
        path = tmp_path / "page.html"
        assert main([*map(str, arguments), "--html", str(path), "--force", "--json"]) == 0
        return visit(path), json.loads(capsys.readouterr().out)

    return run


@pytest.fixture
def draw(visit, tmp_path):
    def run(chart, report):
        (tmp_path / "page.html").write_text(render_page(chart, report), encoding="utf-8")
        return visit(tmp_path / "page.html")

    return run


def settle(page):
    page.evaluate(
        "async () => { for (const _ of [1, 2]) await new Promise(requestAnimationFrame) }"
    )


def widths(locator):
    return locator.evaluate_all("all => all.map(one => one.getBoundingClientRect().width)")


def point_at(page, x, y):
    """Return what the plot says of a place in it, given from 0 to 1."""
    box = page.locator(".area").bounding_box()
    page.locator(".area").hover(position={"x": x * box["width"], "y": y * box["height"]})
    return page.locator(".readout").inner_text()


def found(page, text):
    page.get_by_role("searchbox").fill(text)
    return int(page.get_by_role("status").inner_text().split()[0].replace(",", ""))


def test_deepseek_v3(command, tmp_path):
    model, expected = sparse_model("deepseek-v3-fp8", tmp_path / "V3"), published("deepseek-v3-fp8")
    page, report = command("inspect", model, "--no-cache")
    assert page.locator(".tile b").all_inner_texts() == ["641 GiB", "684B", "37.6B", "2.14 GiB"]
    track, bar = widths(page.locator(".ranking .stack, .ranking .stack i"))[:2]
    share = expected["routed_expert_bytes"] / expected["total_bytes"]
    assert bar / track == pytest.approx(share, abs=0.005)

    assert point_at(page, 0.5, 2.5 / 61) == "Layer 2 has no experts"
    said = point_at(page, 200.5 / 256, 3.5 / 61)
    assert said == "model.layers.3 · expert 200: 42 MiB · 256 experts: 10.5 GiB"

    rows = page.locator(".sheet .row")
    before = rows.count()
    rows.filter(has_text="0-2").click()
    assert rows.count() == before + 4  # two norms, the attention and the feed-forward
    page.keyboard.press("Enter")
    assert rows.count() == before

    table = gzip.decompress(shared("inspect/models/deepseek-v3-fp8/tensors.tsv.gz").read_bytes())
    lines = table.decode().splitlines()
    for text, pattern in {
        "DOWN_proj": "down_proj",
        "layers.17": r"layers\.17\.",
        "layers.1.": r"layers\.1\.",
        "layers.6 experts.42 scale": r"layers\.6\..*experts\.42\..*scale",
        "model.layers.60.mlp.experts.255.up_proj.weight_s": r"60\.mlp\.experts\.255\.up.*_s",
        "gate.": r"gate\.",
        "bf16 norm": r"norm.*\tBF16",
        "layers.62": "absent",
    }.items():
        assert found(page, text) == sum(bool(re.search(pattern, line)) for line in lines), text

    page.get_by_role("button", name="Copy JSON").click()
    page.get_by_role("button", name="Copied").wait_for()
    assert json.loads(page.evaluate("navigator.clipboard.readText()")) == report


def test_90_000_tensors_that_do_not_fold_make_only_the_rows_in_view(command, draw, tmp_path):
    _, report = command("inspect", write_model(tmp_path / "m", {"a": (1,)}), "--no-cache")
    leaf = report["modules"][0]
    report["modules"] = [leaf | {"name": f"t{number}x"} for number in range(90_000)]
    page = draw("inspect", report)
    page.locator(".list").evaluate("list => list.scrollTop = list.scrollHeight")
    settle(page)
    assert page.locator(".sheet .row").last.inner_text().startswith("t89999x")
    assert page.locator(".sheet .row").count() < 60
    assert found(page, "777x") == 90
    assert page.locator(".sheet .row").first.inner_text().startswith("t777x")


def test_names_with_markup_stay_text(command, draw, tmp_path):
    tensors = {f"{MARKUP}.weight": (4, 4), "turn\u202eround": (1,)}
    model = write_model(tmp_path / "a&amp;b", tensors, {"architectures": [MARKUP]})
    page, _ = command("inspect", model, "--no-cache")
    assert page.title() == "a&amp;b · Weightsmith"
    assert MARKUP in page.locator("header p").inner_text()
    names = page.locator(".module > .name").all_inner_texts()
    assert names == [f"{MARKUP}.weight", r"turn\u{202e}round"]

    rename = {"from": MARKUP, "to": f"a.{MARKUP}", "tensors": 1}
    page = draw("adapt", {"tensors": 2, "renames": [rename], "ignored": [MARKUP], "tied": [MARKUP]})
    assert page.locator("body").inner_text().count(MARKUP) == 4


def test_fit_draws_its_terms_against_the_capacity(command, tmp_path):
    model = sparse_model("llama-3.1-8b", tmp_path / "llama")
    page, _ = command("fit", model, "--vram", "16G", "--ram", "64G", "--no-cache")
    expected = published("llama-3.1-8b")
    terms = [expected["total_bytes"], expected["kv_cache"]["bytes_at_32768_tokens"], 0.8 * GIB]
    gauge = page.locator(".device .gauge")
    (whole,) = widths(gauge)
    scale = whole / sum(terms)
    assert widths(gauge.locator("i")) == pytest.approx([term * scale for term in terms], abs=1)
    assert widths(gauge.locator(".excess")) == pytest.approx([whole - 16 * GIB * scale], abs=1)
    assert page.locator(".verdict").inner_text() == "3.76 GiB over"

    page.evaluate(
        "Object.defineProperty(navigator, 'clipboard', {configurable: true})"
    )  # as on HTTP
    page.locator(".option", has_text="ct-int4").get_by_role("button").click()
    page.evaluate("delete navigator.clipboard")
    assert page.evaluate("navigator.clipboard.readText()").endswith("--format ct-int4")

    page, _ = command("fit", model, "--vram", "16G", "--gpus", "2", "--no-cache")
    assert page.locator(".verdict").inner_text().startswith("Fits")
    assert "Each of 2 GPUs" in page.locator(".device").inner_text()
    assert not page.locator(".excess").count()


def test_fit_is_not_green_while_a_term_is_unknown(command, tmp_path):
    model = sparse_wan(tmp_path / "m.safetensors")
    page, _ = command("fit", model, "--vram", "16G", "--no-cache")
    assert page.locator(".verdict.warn").inner_text() == "Weights leave 1.89 GiB"
    assert "working memory" in page.locator(".device").inner_text()
    assert "KV cache" not in page.locator(".device").inner_text()


def test_memory_shows_a_model_on_its_gpu_and_the_rest_of_it_in_ram(draw):
    def device(name, total, used):
        sizes = {"total_bytes": total, "used_bytes": used, "free_bytes": total - used}
        return {"device": name, "peak_bytes": None} | {k: v * GIB for k, v in sizes.items()}

    model = {"name": MARKUP, "device": "cuda:0", "on_device_bytes": 18 * GIB}
    devices = [device("cuda:0", 24, 20), device("cpu", 64, 16)]
    page = draw("memory", {"devices": devices, "models": [model | {"off_device_bytes": 4 * GIB}]})
    whole = widths(page.locator(".stack"))[0]
    shares = [18 / 24, 2 / 24, 4 / 64, 12 / 64]
    assert widths(page.locator(".stack i")) == pytest.approx([x * whole for x in shares], abs=1)
    assert f"{MARKUP}, offloaded" in page.locator(".legend").last.inner_text()


def test_one_bad_layer_shows_among_more_layers_than_pixels(draw):
    chance = random.Random(0)
    errors = {f"layers.{n}.{MARKUP}": chance.uniform(0.02, 0.03) for n in range(5_000)}
    errors[f"layers.4999.{MARKUP}"] = 0.5
    worst_first = sorted(errors.items(), key=lambda item: -item[1])
    report = {"format": "f", "scheme": "s", "plain_bytes": 2, "quantized_bytes": 1, "notes": []}
    report["layers"] = [{"name": name, "relative_error": error} for name, error in worst_first]
    page = draw("quantize", report | {"kept": {MARKUP: "an embedding"}})
    area, outlier = (page.locator(x).bounding_box() for x in (".area", "path[style*=amber]"))
    assert outlier["x"] == pytest.approx(area["x"] + area["width"], abs=2)
    assert outlier["height"] > 0.8 * area["height"]
    assert page.locator(".row .name").first.inner_text() == f"layers.4999.{MARKUP}"


def test_plan_draws_each_stage_against_the_limit_and_its_schedule(command):
    model = shared("inspect/models/llama-3.1-8b/config.json")
    layout = ["--devices", 4, "--pp", 4, "--vpp", 1, "--mbs", 1, "--global-batch-size", 8]
    page, report = command("plan", model, *layout, "--memory-limit", "200G")
    whole = widths(page.locator(".stages .stack"))[0]
    for row, stage in zip(
        page.locator(".stages .stack").all(), report["plan"]["stages"], strict=True
    ):
        drawn = sum(widths(row.locator("i")))
        assert drawn == pytest.approx(whole * stage["peak_memory_mib"] / (200 << 10), abs=4)

    assert point_at(page, 0.005, 1 / 8).startswith("Stage 0 · micro-batch 0 · forward")
    assert point_at(page, 0.005, 7 / 8) == "Stage 3 waits"
    # One box for each pass of 8 micro-batches through 4 stages.
    assert page.locator("path[style*=teal]").first.get_attribute("d").count("M") == 8 * 4

    page, _ = command("plan", model, *layout, "--memory-limit", "8G")
    assert page.locator(".verdict").inner_text().endswith("over")
    assert page.locator(".stages .excess").count() == 4


def test_compare_shows_errors_and_faults_with_names_as_text(command, tmp_path):
    a = {MARKUP: torch.ones(99), "grown": torch.ones(2), "gone": torch.ones(3)}
    b = {MARKUP: torch.ones(99) * 1.25, "grown": torch.ones(4), "new": torch.tensor([torch.nan])}
    paths = [tmp_path / f"{name}.safetensors" for name in "ab"]
    for tensors, path in zip((a, b), paths, strict=True):
        save_file(tensors, path)
    page, _ = command("compare", *paths)
    assert page.locator(".verdict").inner_text() == "Like a fine-tune"
    assert point_at(page, 0.5, 0.5) == f"25% in {MARKUP}"
    names = page.locator(".row .name").all_inner_texts()
    assert names == ["new", MARKUP, "gone", "new", "grown"]
    page, _ = command("compare", paths[0])
    assert page.locator(".verdict").inner_text() == "All finite"
