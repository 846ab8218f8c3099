"""A pretend GPU: CPU values under another device's name, in a process of its own.

    @on_pretend_gpu
    def test_something(gpu, tmp_path):
        gpu.start_comfyui("--novram")  # ComfyUI's own memory manager, with these flags
        gpu.capacity_bytes = 2**20
        ...

The test gets `gpu` first. Its other arguments must pickle, and it imports ComfyUI in its body.
As CUDA does, the device refuses to mix its tensors with the CPU's, and runs out of memory. As
Apple's MPS does, it lacks float64 and some resampling. It shows nothing of speed, streams, pinned
memory, cuDNN's scratch memory or dynamic VRAM. Torch cannot forget a device, hence the process.
"""

import gc
import importlib
import inspect
import multiprocessing
import runpy
import sys
import tempfile
import weakref
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from functools import cache, wraps
from types import SimpleNamespace

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from weightsmith.tests.support import comfyui

GIB = 2**30
NAME = "pretend"
aten = torch.ops.aten
# These may return their input, which only their decomposition knows.
CONVERSIONS = {aten.to, aten.type_as, aten.contiguous}
TAKE_CPU_INDICES = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
ADAPTIVE_POOLS = {aten.adaptive_avg_pool2d, aten._adaptive_avg_pool2d, aten.adaptive_max_pool2d}
PRODUCTS = {aten.conv2d, aten.convolution, aten.linear}
ANTIALIASED = {aten._upsample_bilinear2d_aa, aten._upsample_bicubic2d_aa}


def on_pretend_gpu(test):
    """Run a test in the process that all such tests share, on a new and empty device."""

    @wraps(test)
    def from_pytest(**arguments):
        comfyui()
        _process().submit(_run, inspect.getfile(test), test.__name__, arguments).result()

    _gpu, *others = inspect.signature(test).parameters.values()
    from_pytest.__signature__ = inspect.Signature(others)
    return from_pytest


class OnGpu(torch.Tensor):
    """Has the device's name, and keeps its numbers in `on_cpu`."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        layout = values.shape, values.stride(), values.storage_offset()
        tensor = cls._make_wrapper_subclass(cls, *layout, dtype=values.dtype, device=f"{NAME}:0")
        tensor.on_cpu = values
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operator, types, arguments=(), options=None):
        return PretendGpu.current.__torch_dispatch__(operator, types, arguments, options)

    def tolist(self):
        return self.on_cpu.tolist()

    def __repr__(self):
        return f"OnGpu({self.on_cpu!r})"

    def __format__(self, spec):
        return format(self.on_cpu, spec)


class PretendGpu(TorchDispatchMode):
    current = None

    def __init__(self):
        super().__init__()
        self.device = torch.device(NAME, 0)
        self.card = SimpleNamespace(name="Pretend 4090", major=8, minor=9)
        self.capacity_bytes = 24 * GIB
        self.hidden_bytes = 0
        """Reported as free but not to be had, as when another program takes it meanwhile."""
        self.used_bytes = self.peak_bytes = self.operations = 0
        self._storages = weakref.WeakSet()
        PretendGpu.current = self

    def start_comfyui(self, *flags):
        """Return ComfyUI's model_management, as it is after a start with `flags` on this card."""
        import comfy.cli_args

        flags = "--base-directory", _folder().name, *flags
        vars(comfy.cli_args.args).update(vars(comfy.cli_args.parser.parse_args(flags)))
        stats = "reserved_bytes.all.current", "active_bytes.all.current"
        vars(torch.cuda).update(
            current_device=lambda: self.device,
            get_device_name=lambda _: self.card.name,
            get_device_properties=lambda _: self.card,
            memory_stats=lambda _: dict.fromkeys(stats, self.used_bytes),
            mem_get_info=lambda _: (self.capacity_bytes - self.used_bytes, self.capacity_bytes),
        )
        return importlib.reload(importlib.import_module("comfy.model_management"))

    @classmethod
    def _should_skip_dynamo(cls):
        return False  # which saves importing it

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        options, kind = options or {}, operator._overloadpacket
        if kind in CONVERSIONS:
            with self:
                return operator.decompose(*arguments, **options)
        if kind is aten._has_compatible_shallow_copy_type and OnGpu in types:
            return False  # so that Module.to makes new parameters: `.data =` would miss `on_cpu`
        target = options.get("device")
        if OnGpu not in types and (target is None or target.type != NAME):
            return operator(*arguments, **options)
        self.operations += 1
        _check(operator, arguments, options)
        plain_arguments, plain_options = tree_map(_for_cpu, (arguments, options))
        result = _compute(operator, plain_arguments, plain_options)
        if operator._schema.is_mutable:
            return options.get("out", arguments[0])
        if target is not None and target.type == "cpu":
            return result
        # A view is an inference tensor only if its base is one.
        with (
            torch.inference_mode(arguments[0].is_inference()) if operator.is_view else nullcontext()
        ):
            return tree_map(self._allocated, result)

    def _allocated(self, values):
        if not isinstance(values, torch.Tensor):
            return values
        if values.dtype == torch.float64:
            raise TypeError("the pretend GPU has no float64")
        if (storage := values.untyped_storage()) not in self._storages:
            nbytes = storage.nbytes()
            if self.used_bytes + nbytes > self.capacity_bytes - self.hidden_bytes:
                raise torch.OutOfMemoryError(f"CUDA out of memory. Tried to allocate {nbytes} B.")
            self._storages.add(storage)
            self._count(nbytes)
            weakref.finalize(storage, self._count, -nbytes)
        return OnGpu(values)

    def _count(self, nbytes):
        self.used_bytes += nbytes
        self.peak_bytes = max(self.peak_bytes, self.used_bytes)


def _for_cpu(value):
    if isinstance(value, torch.device):
        return torch.device("cpu")
    return value.on_cpu if isinstance(value, OnGpu) else value


def _compute(operator, arguments, options):
    """Sum float16 products in float32, as a GPU does. Most CPUs take far longer otherwise."""
    if operator._overloadpacket not in PRODUCTS or arguments[0].dtype != torch.float16:
        return operator(*arguments, **options)
    if any(each.dtype != torch.float16 for each in arguments if isinstance(each, torch.Tensor)):
        raise RuntimeError(f"{operator} got tensors of two types")
    return operator(*tree_map_only(torch.Tensor, torch.Tensor.float, arguments), **options).half()


def _check(operator, arguments, options):
    kind = operator._overloadpacket
    operands = (arguments[0], arguments[2:]) if kind in TAKE_CPU_INDICES else (arguments, options)
    tensors = [each for each in tree_leaves(operands) if isinstance(each, torch.Tensor)]
    on_cpu = [each for each in tensors if not isinstance(each, OnGpu)]
    writes_cpu = operator._schema.is_mutable and any(each is arguments[0] for each in on_cpu)
    is_copy = kind is aten.copy_ or "device" in options
    if not is_copy and (writes_cpu or any(each.ndim for each in on_cpu)):
        raise RuntimeError(f"{operator} got tensors on two devices")
    is_uneven = kind in ADAPTIVE_POOLS and any(
        side % cells for side, cells in zip(arguments[0].shape[-2:], arguments[1], strict=True)
    )
    if is_uneven or kind in ANTIALIASED:
        raise NotImplementedError(f"the pretend GPU cannot do this {operator}")


@cache
def _process():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _set_up)


@cache
def _folder():
    return tempfile.TemporaryDirectory()


def _set_up():
    torch.utils.backend_registration._setup_privateuseone_for_python_backend(NAME)
    torch._C._set_only_lift_cpu_tensors(True)  # torch.tensor(device=...) then copies as .to does
    sys.path.insert(0, str(comfyui()))


def _run(file, name, arguments):
    gc.collect()
    names = runpy.run_path(file)
    with torch.inference_mode(), PretendGpu() as gpu:  # nodes run in inference mode
        inspect.unwrap(names[name])(gpu, **arguments)
