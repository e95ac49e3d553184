"""Choose each block's multiplier, and round a layer's weights to them."""

from collections.abc import Callable, Iterable
from functools import partial

import numpy as np

from npucore.contracts.tensors import Array
from npucore.quant import block_grid
from npucore.quant.algorithms.adaptive_rounding import Turns, in_turn, output_slices


def round_in_blocks(
    steps: Array, size: int, turns: Iterable[Turns] | None, *, is_free: bool
) -> None:
    """Round `steps` of [inputs, channels] in place. With `turns`, errors cancel each other.

    A block's multiplier is then chosen when its turn comes, as earlier errors have moved it.
    """
    largest = block_grid.covering_scales(block_grid.in_blocks(steps, size), 1).argmax(0)
    rounding = partial(_rounding, is_free)
    if turns is None:
        for index, start in enumerate(range(0, len(steps), size)):
            block = steps[start : start + size]
            block[:] = rounding(block, np.ones(size, np.float32), largest == index)(block)
        return
    for run in turns:
        for channels in output_slices(steps.shape[1]):
            rounding_for = partial(_rounding_in_turn, is_free, run, largest[channels])
            work = np.ascontiguousarray(steps[run.columns, channels])
            steps[run.columns, channels] = in_turn(work, run.pulls, size, rounding_for)


def _rounding_in_turn(
    is_free: bool, run: Turns, largest: Array, start: int, wanted: Array
) -> Callable[[Array], Array]:
    size = wanted.shape[1]
    costs = run.costs[0, start : start + size]
    importance = (costs / costs.max()).astype(np.float32)
    return _rounding(is_free, wanted[0], importance, largest == run.columns[0, start] // size)


def _rounding(
    is_free: bool, block: Array, importance: Array, is_largest: Array
) -> Callable[[Array], Array]:
    multipliers = block_grid.best_multipliers(block, importance, is_free=is_free)
    # A compiler that is given only the blocks' scales takes the largest one for 16 times the
    # channel's, and would round the others again if it were less.
    if not is_free:
        multipliers[is_largest] = block_grid.MOST_MULTIPLIER
    return partial(block_grid.snapped, multipliers=multipliers)
