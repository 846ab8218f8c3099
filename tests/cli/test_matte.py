import json
import shutil

import numpy as np
import pytest

from weightsmith.cli.main import main
from weightsmith.tests.support import ROOT, comfyui, read_png, shared

PHOTO, MASK = ROOT / "samples/photo.png", ROOT / "samples/mask.png"
GOLDENS = "box box-from-mask mask points three-points transparent caption tiny-box"


def matte(*arguments):
    return main(["matte", *map(str, arguments)])


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", GOLDENS.split())
def test_sdmatte_gives_the_official_alpha(name, tiny_weights):
    cases = shared("sdmatte/golden/cases")
    case = json.loads((cases / "cases.json").read_text())[name]
    options = ["--model", tiny_weights, "--size", case["size"], "--no-refine", "--device", "cpu"]
    if "box" in case:
        options += ["--box", ",".join(map(str, case["box"]))]
    if "mask" in case:
        options += ["--mask", cases / case["mask"], "--prompt", case["prompt"]]
    if "caption" in case:
        options += ["--caption", case["caption"], "--tokenizer", comfyui() / "comfy/sd1_tokenizer"]
    options += [f"--point={x},{y}" for x, y in case.get("points", [])]
    options += ["--transparent"] * case.get("transparent", False)
    assert matte(cases / case["image"], "-o", "out.png", "--alpha", "alpha.png", *options) == 0
    expected = read_png(cases / f"{name}.expected.png")
    np.testing.assert_allclose(read_png("alpha.png"), expected, atol=1e-3, rtol=0)


def test_cuts_out_the_sample(capsys):
    assert matte(PHOTO, "--mask", MASK, "-o", "cutout.png", "--json") == 0
    assert json.loads(capsys.readouterr().out)["results"][0]["output"] == "cutout.png"
    cutout, mask = read_png("cutout.png"), read_png(MASK)
    alpha = cutout[..., 3]
    assert ((alpha > 0.5) == (mask > 0.5)).mean() > 0.95
    assert ((alpha > 0) & (alpha < 1)).mean() > 0.01
    assert np.array_equal(cutout[alpha == 1, :3], read_png(PHOTO)[alpha == 1])


def test_several_photos_go_into_a_folder(tmp_path):
    shutil.copyfile(PHOTO, "other.png")
    assert matte(PHOTO, "other.png", "--mask", MASK, "-o", "out") == 0
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["other.png", "photo.png"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["-o", "photo.png", "--force"], "also an input"),
        (["-o", "out.jpg"], "cannot hold the alpha"),
        (["-o", "out.png", "--alpha", "out.png"], "cannot share a file"),
        (["-o", "out.png", "--device", "cuda:99"], "cannot be used here"),
        (["-o", "out.png", "--model", "absent.pth"], "absent.pth: there is no such file"),
        (["absent.png", "-o", "out"], "absent.png: there is no such file"),
        ([PHOTO, "-o", "out"], "both go here"),
        ([MASK, "-o", "out.png"], "need a folder"),
    ],
)
def test_refuses_and_writes_nothing(tmp_path, capsys, arguments, cause):
    shutil.copyfile(PHOTO, "photo.png")
    assert matte("photo.png", *arguments, "--mask", MASK) == 1
    assert cause in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["photo.png"]
    assert (tmp_path / "photo.png").read_bytes() == PHOTO.read_bytes()


@pytest.mark.parametrize("arguments", [["--box", "1,2,3"], ["--box", "1,2,3,4", "--mask", MASK]])
def test_usage_errors_exit_with_2(arguments):
    with pytest.raises(SystemExit, match="2"):
        matte(PHOTO, "-o", "out.png", *arguments)
