"""Compute what HTP v73 and later do, to the last bit.

Every rule was fitted to the simulator's inputs and outputs. `scripts/probe_htp.py` checks them.
"""

from collections.abc import Callable
from typing import Any

from npucore_qualcomm.target.options import QualcommRow, runtime_of, soc_of

_FIRST_ARCH = 73  # Earlier ones round in other ways.


def arithmetic_of(row: QualcommRow, *, by_wheel: bool) -> Callable[..., Any] | None:
    """Return the row's `Arithmetic`. It is known only for the wheel's version of QNN."""
    is_known = by_wheel and runtime_of(row) == "htp" and soc_of(row).arch >= _FIRST_ARCH
    return _compute if is_known else None


def _compute(*arguments: Any) -> Any:
    from npucore_qualcomm.arithmetic.operators import compute  # ONNX is slow to import.

    return compute(*arguments)
