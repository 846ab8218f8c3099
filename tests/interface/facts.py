"""What programs and workflows may rely on, one fact to a line.

A line stays true when something optional is added, and changes when anything else does.
"""

import inspect
import io
import json
import os
from contextlib import redirect_stdout
from pathlib import Path

import weightsmith
from weightsmith.cli.main import build_parser, main

EXTEND = "WEIGHTSMITH_EXTEND_INTERFACE"
FILE_LISTS = ("file", "lora_name")  # their choices are whatever is on the disk
COMFYUIS_LISTS = ("type",)  # these grow with ComfyUI
KEYED_BY_DATA = (".back_ends",)


def check(name, found):
    path, found = Path(__file__).with_name(f"{name}.txt"), set(found)
    held = set(path.read_text(encoding="utf-8").splitlines())
    assert not sorted(held - found), "Users rely on these. Put them back."
    if os.environ.get(EXTEND):
        path.write_text("".join(f"{line}\n" for line in sorted(found)), encoding="utf-8")
    else:
        assert not sorted(found - held), f"These are new. To hold them, run once with {EXTEND}=1."


def python_facts():
    for name in weightsmith.__all__:
        value = getattr(weightsmith, name)
        yield name
        if not inspect.isclass(value):
            yield from _signature(name, value)
            continue
        yield from (
            f"{name} is a {base.__name__}" for base in value.__mro__[1:-1] if _is_public(base)
        )
        members = {*getattr(value, "__dataclass_fields__", ())}
        for base in value.__mro__:
            if base.__module__.startswith("weightsmith"):
                members |= vars(base).keys()
        for member in (member for member in members if not member.startswith("_")):
            yield f"{name}.{member}"
            if inspect.isfunction(method := getattr(value, member, None)):
                yield from _signature(f"{name}.{member}", method)
        if name in ("Choices", "Cutout", "Layout", "Quantizer", "TensorInfo"):  # callers make these
            yield from _signature(name, value)


def _is_public(base):
    return base.__name__ in weightsmith.__all__ or base.__module__ == "collections.abc"


def _signature(name, function):
    parameters = inspect.signature(function).parameters.values()
    required = [p.name for p in parameters if p.default is p.empty and "VAR" not in p.kind.name]
    yield f"{name} requires {required}"
    for place, parameter in enumerate(parameters):
        default = parameter.default
        text = "" if default is parameter.empty else f" = {getattr(default, '__name__', default)!r}"
        where = "by keyword" if "POSITIONAL" not in parameter.kind.name else f"at {place}"
        yield f"{name} takes {parameter.name} {where}{text}"


def command_facts():
    (commands,) = (action for action in build_parser()._actions if action.choices)
    for name, parser in commands.choices.items():
        required = [(a.option_strings or [a.metavar])[-1] for a in parser._actions if a.required]
        yield f"{name} requires {required}"
        for action in parser._actions:
            for flag in {*action.option_strings} - {"-h", "--help"}:
                takes = "" if action.nargs == 0 else f" VALUE = {_default(action)!r}"
                yield f"{name} {flag}{takes}"
                yield from (f"{name} {flag} may be {choice}" for choice in action.choices or ())


def _default(action):
    is_unparsed = isinstance(action.default, str) and action.type
    return action.type(action.default) if is_unparsed else action.default


def node_facts(nodes):
    for name, node in nodes.items():
        inputs = {
            key: v
            for group in ("required", "optional")
            for key, v in node["input"].get(group, {}).items()
        }
        yield f"{name} requires {list(node['input']['required'])}"
        if node["output_node"]:
            yield f"{name} is an output node"
        for place, (key, (kind, options)) in enumerate(inputs.items()):
            default = f" = {options['default']!r}" if "default" in options else ""
            yield f"{name} input {place} is {key}: {kind}{default}"
            if key not in FILE_LISTS + COMFYUIS_LISTS:
                yield from (f"{name} {key} may be {each}" for each in options.get("options", ()))
        for place, (key, kind) in enumerate(zip(node["output_name"], node["output"], strict=True)):
            yield f"{name} output {place} is {key}: {kind}"


def json_facts(*command):
    """Run a command, and name the keys that it prints."""
    with redirect_stdout(io.StringIO()) as printed:
        assert main([*map(str, command), "--json"]) == 0
    return (f"{command[0]} {path}" for path in key_paths(json.loads(printed.getvalue())))


def key_paths(value, above=""):
    """Yield a.b[].c for each key. Keys that are not plain words are data, such as tensor names."""
    if isinstance(value, list):
        for item in value:
            yield from key_paths(item, f"{above}[]")
    elif isinstance(value, dict) and above not in KEYED_BY_DATA:
        for key, item in value.items():
            if key.isidentifier():
                yield f"{above}.{key}"
                yield from key_paths(item, f"{above}.{key}")
