"""Take over the block scales that another tool chose for a layer's weights."""

from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from npucore.contracts.errors import BackendError, InputError
from npucore.contracts.plan import BlockScales, Encoding
from npucore.contracts.recipe import TargetRules
from npucore.contracts.tensors import Array
from npucore.quant import block_grid
from npucore.quant.layers import dense_layer


class TakenBlocks(NamedTuple):
    """A layer's imported blocks, as the plan holds them."""

    encoding: Encoding
    weights: Array | None
    """The rounded weights, or None if the scales are off the grid and must be chosen anew."""
    clipped_share: float


def take_blocks(node: ir.Node, name: str, blocks: BlockScales, rules: TargetRules) -> TakenBlocks:
    """Return what the scales of the weight `name` come to. Raise if they or the target misfit."""
    layer, scales, size = dense_layer(node), blocks.scales, blocks.size
    problem = f'weight "{name}" comes in {scales.size} blocks of {size}'
    if layer is None or size not in rules.block_sizes:
        raise BackendError(
            f'{problem}, which this target cannot use for "{node.name}". '
            "Quantize the float model instead."
        )
    rows = layer.matrices[0]
    if rows.shape[1] % size or scales.size * size != rows.size:
        raise InputError(
            f"{problem}, which do not tile its shape {layer.weight_shape}. "
            "Use the ONNX file that was exported with the encodings."
        )
    scales = scales.reshape(len(rows), -1, 1)
    channel = scales.max(1, keepdims=True) / block_grid.MOST_MULTIPLIER
    encoding = Encoding(
        bits=8,
        signed=True,
        scale=channel.reshape(-1).tolist(),
        zero_point=(0,) * len(rows),
        axis=0 if node.attributes.get_int("transB") else 1,
    )
    integers = np.rint(rows.reshape(len(rows), -1, size) / scales)
    clipped = float(
        np.mean((integers < block_grid.LOWEST - 1) | (integers > block_grid.HIGHEST + 1))
    )
    is_free = rules.scheme(16).block_scales == "free"
    multipliers = scales / channel if is_free else np.rint(scales / channel)
    if not np.allclose(scales / channel, multipliers, rtol=1e-4, atol=0):
        return TakenBlocks(encoding, None, clipped)
    rounded = integers.clip(block_grid.LOWEST, block_grid.HIGHEST) * multipliers * channel
    return TakenBlocks(encoding, layer.as_weight(rounded.reshape(1, *rows.shape)), clipped)
