"""Write the multipliers of a plan's blocks into its side file."""

from pathlib import Path

import numpy as np
import onnx_ir as ir

from npucore.contracts.plan import Plan
from npucore.contracts.recipe import TargetRules
from npucore.graph.editing import constant
from npucore.host.tensor_files import write_arrays
from npucore.quant import block_grid


def store_blocks(
    graph: ir.Graph, plan: Plan, rules: TargetRules, folder: Path, *, is_sketch: bool = False
) -> Plan:
    """Return the plan with its `block_file`. A sketch gets placeholders.

    The multipliers are read off the rounded weights, wherever those came from.
    """
    if not plan.blocks:
        return plan
    multipliers = {}
    for name, size in plan.blocks.items():
        weights = constant(graph.initializers[name])
        assert weights is not None
        if is_sketch:
            shape = len(weights) // size, weights.shape[1]
            multipliers[name] = np.full(shape, block_grid.MOST_MULTIPLIER, np.uint8)
        else:
            steps = weights / np.array(plan.constants[name].scale, np.float32)
            is_free = rules.scheme(16).block_scales == "free"
            multipliers[name] = block_grid.multipliers_of(steps, size, is_free=is_free)
            assert multipliers[name].all(), f"{name} was not rounded in blocks"
    write_arrays(folder / "blocks.npz", multipliers)
    return plan.model_copy(update={"block_file": folder / "blocks.npz"})
