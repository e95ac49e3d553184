"""Raise the precision of fragile nodes, unless the recipe names them itself."""

from collections import defaultdict

from npucore.contracts.errors import listed
from npucore.contracts.precision import Precision
from npucore.quant.context import QuantizerContext
from npucore.quant.ranges import Ranges
from npucore.quant.widening.angles import angle_needs
from npucore.quant.widening.concats import join_needs
from npucore.quant.widening.decisions import decision_needs
from npucore.quant.widening.needs import Need
from npucore.quant.widening.softmax import softmax_needs
from npucore.quant.widening.steep import steep_needs
from npucore.quant.widening.tokens import token_needs

_WIDER = {Precision.W8A8: Precision.W8A16, Precision.W4A8: Precision.W4A16}
_FINDERS = (join_needs, decision_needs, softmax_needs, steep_needs, token_needs, angle_needs)


def widen_fragile_nodes(context: QuantizerContext, ranges: Ranges) -> list[str]:
    """Meet each need as far as the target can, and return warnings that say what was done."""
    if not context.recipe.has_integers:
        return []
    causes: dict[str, dict[str | None, None]] = defaultdict(dict)
    # A target with only integer layers has float16 between them, which joins any ranges.
    finders = _FINDERS if context.rules.integer_layers is None else (steep_needs, angle_needs)
    for need in [need for find in finders for need in find(context, ranges)]:
        asked = context.recipe.overrides.get(str(need.cause.name))
        # An override that gives the node more bits is no reason to take them from its neighbours.
        is_declined = asked is not None and (asked in _WIDER or need.in_float)
        outcome = None if is_declined else _meet(context, need)
        if outcome:
            causes[f"{need.reason}, {outcome}"][need.cause.name] = None
    return [f"{sentence}: {listed(names)}." for sentence, names in causes.items()]


def _meet(context: QuantizerContext, need: Need) -> str | None:
    """Raise the nodes, and return the end of a sentence about it, or None if nothing was due."""
    outcome, in_float = None, need.in_float or context.rules.integer_layers is not None
    for node in need.nodes:
        present = context.integer_precision(node)
        wanted = Precision.FP16 if in_float else present and _WIDER.get(present)
        if present is None or wanted is None or node.name in context.recipe.overrides:
            continue
        if wanted not in context.rules.precisions and Precision.FP16 in context.rules.precisions:
            wanted = Precision.FP16
        if wanted not in context.rules.precisions:
            return f"but this target has no {wanted}, so expect a loss there"
        context.precisions[str(node.name)] = wanted
        outcome = (
            "so they have 16-bit activations" if wanted.is_integer else "so they run in float16"
        )
    return outcome
