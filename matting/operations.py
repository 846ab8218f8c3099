"""The solver and the filters as operations of the kernel registry. A Workspace runs them."""

from ..kernels.registry import Operation
from .finish.foreground import estimate_foreground
from .finish.lift import lift_alpha
from .solver.closed_form import solve_alpha
from .solver.edge import refine_mask

SOLVE_TRIMAP = Operation("solve a trimap", solve_alpha)
REFINE_MASK = Operation("refine a mask", refine_mask)
LIFT_ALPHA = Operation("lift an alpha", lift_alpha)
ESTIMATE_FOREGROUND = Operation("estimate the foreground", estimate_foreground)
OPERATIONS = SOLVE_TRIMAP, REFINE_MASK, LIFT_ALPHA, ESTIMATE_FOREGROUND
