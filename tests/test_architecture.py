import ast
import re
import subprocess
import sys
from collections import Counter
from graphlib import TopologicalSorter

import pytest

import weightsmith
from weightsmith.tests.support import ROOT

# A layer may import only those in later rows.
LAYERS = (
    ("nodes", "cli"),
    ("matting", "analysis", "convert"),
    ("formats",),
    ("loaders",),
    ("kernels",),
    ("core",),
)
DEPTH = {layer: depth for depth, row in enumerate(LAYERS) for layer in row}
SOURCES = {file for layer in DEPTH for file in (ROOT / layer).rglob("*.py")}
MAX_MODULES = 20
COMFYUI_MODULES = {"comfy", "comfy_api", "comfy_execution", "folder_paths", "nodes", "server"}


def imports(layer):
    """Yield each import in a layer as its file, whether it is relative, and its first name."""
    for file in (ROOT / layer).rglob("*.py"):
        package = file.relative_to(ROOT).parts[:-1]
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from ((file, False, alias.name.split(".")[0]) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                start = package[: len(package) + 1 - node.level] if node.level else ()
                yield file, node.level > 0, [*start, *(node.module or "").split(".")][0]


@pytest.mark.parametrize("layer", DEPTH)
def test_imports_point_down(layer):
    for file, is_relative, name in imports(layer):
        if is_relative:
            assert name in ("", layer) or DEPTH[name] > DEPTH[layer], file
        else:
            assert name != "weightsmith", f"{file}: ComfyUI names the package after its folder"
            assert name not in COMFYUI_MODULES or layer == "nodes", file
            assert name not in ("torch", "numpy") or layer != "core", file
            assert name not in ("diffusers", "torchvision"), file


def files_imported_by(file):
    """Imports inside functions and for type checking count too."""
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.level:
            module = file.parents[node.level - 1].joinpath(*(node.module or "").split("."))
            for alias in node.names:
                places = (
                    module / f"{alias.name}.py",
                    module.with_suffix(".py"),
                    module / "__init__.py",
                )
                yield next(filter(SOURCES.__contains__, places), None)


def test_no_files_import_each_other_in_a_circle():
    graph = {file: set(files_imported_by(file)) - {None} for file in SOURCES}
    assert graph[ROOT / "core/staging.py"] == {ROOT / "core/errors.py", ROOT / "core/files.py"}
    TopologicalSorter(graph).prepare()


def test_no_folder_is_a_heap():
    counts = Counter(file.parent for file in SOURCES)
    assert max(counts.values()) <= MAX_MODULES, counts.most_common(1)


def test_the_tests_mirror_the_source():
    tests = ROOT / "tests"
    files = (file for layer in DEPTH for file in (tests / layer).rglob("test_*.py"))
    assert not {
        file.parent for file in files if not (ROOT / file.parent.relative_to(tests)).is_dir()
    }


def test_the_architecture_page_covers_every_folder():
    page = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")
    folders = {file.parent.relative_to(ROOT).as_posix() for file in SOURCES}
    assert not {folder for folder in folders if f"`{folder}/`" not in page}


def test_every_package_is_in_the_wheel():
    listed = set(re.findall(r'"weightsmith\.([\w.]+)",', (ROOT / "pyproject.toml").read_text()))
    files = (file for layer in DEPTH for file in (ROOT / layer).rglob("*.py"))
    assert listed == {".".join(file.relative_to(ROOT).parts[:-1]) for file in files}


def test_the_registry_reads_the_packages_version():
    assert f'\nversion = "{weightsmith.__version__}"\n' in (ROOT / "pyproject.toml").read_text()


def test_public_names_resolve():
    for name in weightsmith.__all__:
        assert getattr(weightsmith, name).__name__ == name


def test_the_command_starts_without_torch(tmp_path):
    script = (
        "import sys, weightsmith.cli.main as m; m.build_parser(); sys.exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True, cwd=tmp_path)


def test_transformers_imports_when_python_starts_in_the_root():
    subprocess.run(
        [sys.executable, "-c", "from transformers import CLIPTextModel"], check=True, cwd=ROOT
    )
