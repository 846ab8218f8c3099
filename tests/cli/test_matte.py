import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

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
    assert matte(PHOTO, "--mask", MASK, "-o", "cutout.png", "--alpha", "a.png", "--json") == 0
    assert json.loads(capsys.readouterr().out)["results"][0]["output"] == "cutout.png"
    cutout, mask = read_png("cutout.png"), read_png(MASK)
    alpha = read_png("a.png")
    np.testing.assert_allclose(cutout[..., 3], alpha, atol=0.002)
    assert ((alpha > 0.5) == (mask > 0.5)).mean() > 0.95
    assert ((alpha > 0) & (alpha < 1)).mean() > 0.01
    assert np.array_equal(cutout[alpha == 1, :3], read_png(PHOTO)[alpha == 1])


@pytest.fixture
def broken_download(tmp_path, monkeypatch):
    (tmp_path / "sam2.1-tiny.safetensors").write_bytes(b"<html>")
    monkeypatch.setenv("WEIGHTSMITH_MODELS", str(tmp_path))


def test_the_downloaded_segmenter_takes_a_box_and_clicks(
    segmenter_weights, tmp_path, monkeypatch, capsys
):
    shutil.copyfile(segmenter_weights, "sam2.1-tiny.safetensors")
    monkeypatch.setenv("WEIGHTSMITH_MODELS", str(tmp_path))
    dog = shared("photos/animals/dog")
    prompt = ["--box", "218,147,826,683", "--point", "520,300", "--not-point", "240,180"]
    assert matte(dog / "photo.jpg", *prompt, "-o", "out.png", "--json") == 0
    report = json.loads(capsys.readouterr().out)
    assert report["segmenter"]["variant"] == "sam2.1-tiny"
    assert report["results"][0]["notes"] == []
    reference = read_png(dog / "reference.png")
    plain_error = np.abs(read_png(dog / "mask.png") - reference).sum()
    assert np.abs(read_png("out.png")[..., 3] - reference).sum() < plain_error


def test_the_segmenter_is_loaded_only_if_needed(broken_download, shoot, capsys):
    assert matte("photos/b.v2.png", "-o", "a.png") == 1
    assert "sam2.1-tiny.safetensors" in capsys.readouterr().err
    assert matte("photos/b.v2.png", "-o", "a.png", "--no-segmenter") == 0
    assert matte("photos/b.v2.png", "-o", "a.png", "--skip-done") == 0
    assert matte("photos/b.v2.png", "-o", "b.png", "--mask", "masks") == 0


@pytest.mark.parametrize("option", [["--point", "9,9"], ["--candidate", "1"]])
def test_a_click_with_no_segmenter_says_how_to_get_one(option, capsys):
    assert matte(PHOTO, "-o", "out.png", *option) == 1
    assert "download sam2.1-tiny" in capsys.readouterr().err.lower()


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
        (["-o", "out.png", "--solver-device", "cuda:99"], "cannot be used here"),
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


@pytest.fixture
def shoot(tmp_path):
    """Folders of photos and masks, as a camera and a file manager leave them."""
    for folder in ("photos", "masks"):
        (tmp_path / folder).mkdir()
    for index, name in enumerate(["a 1.JPG", "b.v2.png", "商品.webp"]):
        alpha = np.zeros((24, 32), np.uint8)
        alpha[6:18, 4 + 4 * index : 16 + 4 * index] = 255
        Image.fromarray(alpha).convert("RGB").save(f"photos/{name}", quality=100)
        Image.fromarray(alpha).save(f"masks/{Path(name).stem.upper()}.png")
    for litter in ("Thumbs.db", "._a 1.JPG", "notes.txt"):
        (tmp_path / "photos" / litter).write_bytes(b"\0")
    return ["a 1.png", "b.v2.png", "商品.png"]


def test_a_folder_is_paired_with_its_masks_by_name(shoot):
    assert matte("photos", "--mask", "masks", "-o", "out", "--alpha", "alphas") == 0
    assert sorted(os.listdir("out")) == sorted(os.listdir("alphas")) == shoot  # noqa: PTH208
    for name in shoot:
        mask = read_png(f"masks/{Path(name).stem.upper()}.png")
        np.testing.assert_allclose(read_png(f"out/{name}")[..., 3], mask, atol=0.05)


def test_bad_files_are_listed_at_the_end_and_a_second_run_does_only_them(shoot, capsys):
    Path("photos/b.v2.png").rename("good.png")
    Path("photos/b.v2.png").write_bytes(b"<html>")
    Path("masks/A 1.png").rename("mask.png")
    command = ["photos", "--mask", "masks", "-o", "out", "--skip-done", "--json"]
    assert matte(*command) == 1
    printed, errors = capsys.readouterr()
    assert [Path(job["image"]).name for job in json.loads(printed)["failed"]] == [
        "a 1.JPG",
        "b.v2.png",
    ]
    assert "2 of 3 photos failed" in errors
    assert "masks has no image with its name" in errors
    assert "b.v2.png: this is not an image" in errors
    assert [path.name for path in Path("out").iterdir()] == shoot[2:]

    Path("good.png").replace("photos/b.v2.png")
    Path("mask.png").rename("masks/a 1.png")
    Path("out", shoot[2]).write_bytes(b"kept")
    assert matte(*command) == 0
    assert len(json.loads(capsys.readouterr().out)["results"]) == 2
    assert Path("out", shoot[2]).read_bytes() == b"kept"


@pytest.mark.parametrize("output", ["photos", "masks"])
def test_a_folder_of_inputs_is_never_written_over(shoot, capsys, output):
    assert matte("photos", "--mask", "masks", "-o", output, "--force") == 1
    assert "also an input" in capsys.readouterr().err


def test_product_shots_go_on_a_canvas_with_no_prompt(shoot):
    options = ["--canvas", "60x40", "--margin", "5", "--background", "#ff0000"]
    assert matte("photos/b.v2.png", "-o", "out.png", *options) == 0
    expected = np.tile([1.0, 0, 0], (40, 60, 1))
    expected[5:35, 15:45] = 1
    np.testing.assert_allclose(read_png("out.png"), expected, atol=0.02)


def test_raw_files_and_layers_beside_their_copies_are_passed_over(shoot, capsys):
    for name in ("photos/a 1.CR2", "photos/alone.HEIC", "masks/B.V2.psd"):
        Path(name).write_bytes(b"\0")
    assert matte("photos", "--mask", "masks", "-o", "out") == 1
    assert "1 of 4 photos failed" in capsys.readouterr().err
    assert sorted(path.name for path in Path("out").iterdir()) == shoot


def test_accents_pair_however_they_are_stored(shoot):
    Path("photos/b.v2.png").rename("photos/cafe\u0301.png")
    Path("masks/B.V2.png").rename("masks/caf\u00e9.png")
    assert matte("photos", "--mask", "masks", "-o", "out") == 0


def test_a_run_that_writes_beside_its_photos_is_resumed(shoot, capsys):
    Path("photos/b.v2.png").unlink()
    assert matte("photos/a 1.JPG", "-o", "photos") == 0
    assert matte("photos", "-o", "photos", "--skip-done") == 0
    assert "Skipped 1 photo" in capsys.readouterr().out
    assert Path("photos", shoot[2]).exists()


def test_skipping_does_not_replace_a_cutout_to_add_its_alpha(shoot, capsys):
    Path("out.png").write_bytes(b"retouched")
    command = ["photos/b.v2.png", "-o", "out.png", "--alpha", "alpha.png", "--skip-done"]
    assert matte(*command) == 1
    assert "--force" in capsys.readouterr().err
    assert Path("out.png").read_bytes() == b"retouched"
    assert matte(*command, "--force") == 0


@pytest.mark.parametrize(
    ("format", "written"), [("JPG", "JPEG"), ("webp", "WEBP"), ("tif", "TIFF")]
)
def test_a_folder_in_another_format(shoot, capsys, format, written):
    arguments = ["photos", "--mask", "masks", "-o", "out", "--alpha", "alphas", "--format", format]
    assert matte(*arguments, "--background", "white") == 0
    for name in shoot:
        with Image.open(Path("out", name).with_suffix(f".{format.lower()}")) as image:
            assert image.format == written
        assert Path("alphas", name).exists()
    assert matte(*arguments, "--background", "white", "--skip-done") == 0
    assert "Skipped 3 photos" in capsys.readouterr().out


def test_a_format_that_cannot_be_had(capsys):
    assert matte(PHOTO, "-o", "out/", "--format", "jpg") == 1
    assert "--background" in capsys.readouterr().err
    assert matte(PHOTO, "-o", "out.png", "--format", "webp") == 1
    assert "not a webp file" in capsys.readouterr().err
