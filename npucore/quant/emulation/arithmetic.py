"""Define how a plugin states its target's own rounding."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import onnx_ir as ir

from npucore.graph.tape import Tape
from npucore.quant.integer_view.graph import Operation


@dataclass(frozen=True)
class Computed:
    """The results of one operation, as the target rounds them."""

    results: Sequence[ir.Value]
    """Whole steps from each output's zero point, in float32 and within the limits of its type."""
    is_exact: bool = True
    """False if the rule is only nearer to the target than ideal rounding is."""


Arithmetic: TypeAlias = Callable[[Tape, Operation, Sequence[ir.Value | None]], Computed | None]
"""A function that records one operation's nodes on the tape, or returns None for ideal rounding.

It gets a value for each of the operation's inputs. That of a quantized one holds its whole steps
from the zero point, in float32. A "Convert" may also read or give real numbers. The shapes are
the operation's, and the tape infers none.
"""
