"""Every writer, in processes of its own, against what else can happen to its output."""

import json
import multiprocessing
import os
import shutil
import signal
import sys
from pathlib import Path

import pytest
import torch
from PIL import Image
from transformers import LlamaConfig, LlamaForCausalLM

from weightsmith.cli.main import main
from weightsmith.core.staging import Stage
from weightsmith.matting.pipeline import Pipeline

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")

PLAN = "plan m/model.safetensors --devices 1 --seq-length 16"
WRITERS = {
    "out.safetensors": "convert m out.safetensors",
    "plain": "dequantize m plain --device cpu",
    "ranks": "reshard m ranks --layout tp.json",
    "dcp": "reshard m dcp --layout dcp",
    "out.html": "inspect m --no-cache --html out.html",
    "out.json": f"{PLAN} -o out.json",
    "out.png": "matte photo.png --mask mask.png -o out.png",
}
each_writer = pytest.mark.parametrize("output", WRITERS)


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=32, num_hidden_layers=2, **sizes))
    model.to(torch.bfloat16).save_pretrained(folder / "m")
    (folder / "m/tokenizer.json").write_text("{}")
    (folder / "m/README.md").write_text("the model's card")
    (folder / "tp.json").write_text('{"tp_size": 2}')
    mask = Image.new("L", (48, 48))
    mask.paste(255, (12, 12, 36, 36))
    mask.save(folder / "mask.png")
    mask.convert("RGB").save(folder / "photo.png")
    return folder


@pytest.fixture(autouse=True)
def here(inputs, tmp_path, monkeypatch):
    shutil.copytree(inputs, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def run(command):
    return main(command.split())


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def stages():
    return list(Path().glob(".weightsmith*"))


@pytest.fixture
def paused():
    """Start a command, and return its process and a way to let it publish what it has written."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["weightsmith.matting.pipeline", "pytest"])
    processes = []

    def start(output):
        ours, theirs = context.Pipe()
        names = {"words": WRITERS[output].split(), "pipe": theirs}
        processes.append(process := context.Process(target=exec, args=(PAUSING, names)))
        process.start()
        assert ours.poll(120)
        return process, ours

    yield start
    for process in processes:
        process.kill()


PAUSING = """
from weightsmith.cli.main import main
from weightsmith.core.staging import Stage

def publish(stage, *, overwrite, publish=Stage.publish):
    pipe.send("written")
    pipe.recv()
    publish(stage, overwrite=overwrite)

Stage.publish = publish
raise SystemExit(main(words))
"""


@each_writer
def test_a_second_run_is_refused_and_what_appears_meanwhile_stays(output, paused, capsys):
    process, pipe = paused(output)
    assert run(WRITERS[output] + " --force") == 1
    assert "another run is writing" in capsys.readouterr().err
    theirs = Path(output if "." in output else f"{output}/notes.md")
    theirs.parent.mkdir(exist_ok=True)
    theirs.write_text("mine")
    pipe.send("go on")
    process.join()
    assert (process.exitcode, theirs.read_text()) == (1, "mine")


@each_writer
@pytest.mark.parametrize("name", ["SIGTERM", "SIGKILL"])
def test_nothing_stays_of_a_stopped_run(output, name, paused):
    process, _pipe = paused(output)
    os.kill(process.pid, getattr(signal, name))
    process.join()
    assert process.exitcode == {"SIGTERM": 143, "SIGKILL": -9}[name]
    assert not Path(output).exists()
    assert bool(stages()) == (name == "SIGKILL" or output == "plain")  # finished shards are kept
    assert run(WRITERS[output]) == 0
    assert not stages()
    assert run(WRITERS[output] + " --force") == 0


def test_a_picture_that_appears_during_the_matting_stays(monkeypatch):
    def cut_out(*arguments, cut_out=Pipeline.cut_out):
        Path("out.png").write_text("mine")
        return cut_out(*arguments)

    monkeypatch.setattr(Pipeline, "cut_out", cut_out)
    assert run(WRITERS["out.png"]) == 1
    assert Path("out.png").read_text() == "mine"


@pytest.mark.parametrize("output", ["plain", "ranks"])
def test_force_spares_the_users_own_files(output, capsys, monkeypatch):
    assert run(WRITERS[output]) == 0
    monkeypatch.setattr(Stage, "held", pytest.fail)
    names = ["train.py", "notes.md", ".env", ".git/HEAD", "results.json", "loss.png", "logs/a.txt"]
    names += ["model-best.safetensors", "model.ckpt", "release/mp_rank_00/notes.md", "README.md"]
    for name in names:
        (file := Path(output, name)).parent.mkdir(parents=True, exist_ok=True)
        file.write_text("mine")
        assert run(WRITERS[output] + " --force") == 1
        assert f"more than a model ({name})" in capsys.readouterr().err
        assert file.read_text() == "mine"
        file.unlink()


@pytest.mark.parametrize(
    ("command", "link", "read"),
    [
        (f"{PLAN} -o m/config.json", None, None),
        (f"{PLAN} -o m/tokenizer.json", None, None),
        (f"{PLAN} -o other.json", "other.json", "m/config.json"),
        ("inspect m --no-cache --html a.html", "a.html", "m/config.json"),
        ("fit m --no-cache --vram 1G --html a.html", "a.html", "m/model.safetensors"),
        ("convert m m/tokenizer.json", None, None),
        ("dequantize m a.safetensors --config own.json", "a.safetensors", "own.json"),
        ("dequantize m copy --config copy/quant_config.json", None, None),
        ("reshard m copy --layout hf --config copy/config.json", None, None),
    ],
)
@pytest.mark.parametrize("make_link", [os.link, os.symlink])
def test_whatever_a_run_read_is_an_input(command, link, read, make_link, capsys):
    shutil.copytree("m", "copy")
    for name in ("own.json", "copy/quant_config.json"):
        Path(name).write_text(json.dumps({"ignore": []}))
    if link:
        make_link(read, link)
    before = contents()
    assert run(f"{command} --force") == 1
    assert "inputs are never changed" in capsys.readouterr().err
    assert contents() == before
