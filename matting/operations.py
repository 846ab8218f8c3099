"""Matting's steps as operations of the kernel registry.

A Workspace runs the solver and the filters on the device that was chosen for them. The other steps
take no device and are called directly. They are here so that `weightsmith kernels` says where they
run: on the CPU, or where the image is, which for a file is the CPU too.
"""

from ..kernels.registry import AnyOperation, Need, Operation, on_device
from .finish.cleaning import clean
from .finish.foreground import estimate_foreground
from .finish.framing import scaled_to_fit
from .finish.fringe import with_background
from .finish.lift import lift_alpha
from .finish.shadow import with_shadow
from .finish.steady import steady_alpha
from .keying import key_out
from .select.backdrop import trimap_from_backdrop
from .solver.closed_form import solve_alpha
from .solver.edge import refine_mask

SOLVE_TRIMAP = Operation("solve a trimap", solve_alpha)
REFINE_MASK = Operation("refine a mask", refine_mask)
LIFT_ALPHA = Operation("lift an alpha", lift_alpha)
ESTIMATE_FOREGROUND = Operation("estimate the foreground", estimate_foreground)
ON_A_DEVICE = SOLVE_TRIMAP, REFINE_MASK, LIFT_ALPHA, ESTIMATE_FOREGROUND

ON_CPU = (on_device("cpu"),)
WITH_IMAGE = (Need("the image's own device", lambda call: call.device.type == "cpu"),)

OPERATIONS: tuple[AnyOperation, ...] = (
    *ON_A_DEVICE,
    Operation("find a plain backdrop", trimap_from_backdrop, needs=ON_CPU),
    Operation("key a screen", key_out, needs=ON_CPU),
    Operation("guess a background", with_background, needs=ON_CPU),
    Operation("keep a shadow", with_shadow, needs=ON_CPU),
    Operation("steady a frame", steady_alpha, needs=WITH_IMAGE),
    Operation("clean a matte", clean, needs=WITH_IMAGE),
    Operation("scale to a canvas", scaled_to_fit, needs=ON_CPU),
)
