"""Turns a ranking of tensors into culprits under the user's node names, each with a remedy."""

import json
from collections.abc import Collection, Sequence

import numpy as np

from npucore.analysis.diagnosis.attribution import LEADERS, NoiseContribution
from npucore.analysis.diagnosis.rounded_tensors import RoundedTensor
from npucore.contracts.diagnosis import Culprit, Histogram
from npucore.contracts.plan import Plan
from npucore.contracts.precision import Precision
from npucore.contracts.recipe import ALGORITHMS, Recipe, TargetRules
from npucore.contracts.tensors import Array, Sample
from npucore.graph.editing import constant, is_op
from npucore.metrics.fidelity import sqnr_db
from npucore.quant.grids import span
from npucore.quant.layers import Layer

_BINS = 48
_UNEVEN = 4  # The widest channel, over the median one.


def user_node(name: str | None, known: Collection[str]) -> str:
    """A node that the quantizer added is named after the one that it serves."""
    stem = str(name)
    while stem not in known and "/" in stem:
        stem = stem.rpartition("/")[0]
    return stem if stem in known else str(name)


def overrides_for(
    suspect: RoundedTensor, plan: Plan, rules: TargetRules, known: Collection[str]
) -> dict[str, Precision]:
    """The next precision that makes the suspect finer, for each node that has a say in it."""
    overrides = {}
    for node in suspect.deciders:
        own = plan.precisions.get(str(node.name))
        if own is None:
            continue
        finer = [p for p in rules.finer_precisions(own) if p.is_finer_for(suspect.kind, own)]
        if finer:
            overrides[user_node(node.name, known)] = finer[0]
    return overrides


def name_culprits(
    blames: Sequence[NoiseContribution],
    tensors: Sample,
    plan: Plan,
    recipe: Recipe,
    rules: TargetRules,
    known: Collection[str],
) -> tuple[Culprit, ...]:
    """`tensors` are the float model's on one sample, for the histograms."""
    total, culprits = sum(blame.noise for blame in blames), []
    for blame in (blame for blame in blames[:LEADERS] if blame.noise > 0):
        suspect = blame.suspect
        content = constant(suspect.tensor)
        content = tensors[str(suspect.tensor.name)] if content is None else content
        overrides = overrides_for(suspect, plan, rules, known)
        remedies = _free_remedies(blame, content, recipe, rules)
        if overrides:
            remedies.append(f"set overrides: {json.dumps(overrides, ensure_ascii=False)}")
        remedy = "; or ".join(remedies) or "choose a target with more bits, or retrain the layer"
        culprits.append(
            Culprit(
                node=user_node(suspect.node.name, known),
                tensor=str(suspect.tensor.name),
                kind=suspect.kind,
                share=blame.noise / total,
                sqnr_db=sqnr_db(1, blame.noise),
                clipping=blame.clipping,
                remedy=f"{remedy[0].upper()}{remedy[1:]}.",
                overrides=overrides,
                histogram=_histogram(content, suspect),
            )
        )
    return tuple(culprits)


def _free_remedies(
    blame: NoiseContribution, content: Array, recipe: Recipe, rules: TargetRules
) -> list[str]:
    suspect = blame.suspect
    if suspect.encoding is None:
        return []
    if blame.clipping > 0.5:
        wider = ["set method: minmax"] * (recipe.method != "minmax")
        return ["calibrate on data that reaches these values", *wider]
    remedies, helpful = [], set[str]()
    if suspect.kind == "activation" and not suspect.tensor.is_graph_output():
        remedies += ["set method: mse"] * (recipe.method == "minmax")
        feeds_norm = any(is_op(node, "Add", "LayerNormalization") for node in suspect.deciders[1:])
        if _has_uneven_channels(content):
            helpful = {"rotation" if feeds_norm and content.ndim < 4 else "cle"}
    elif suspect.kind == "weight" and Layer.of(suspect.node):
        can_split = suspect.node.op_type in rules.per_channel_ops and recipe.per_channel is False
        remedies += ["set per_channel: true"] * can_split
        helpful = {"adaptive_rounding", "bias_correction"}
        helpful |= {"cle"} if suspect.encoding.axis is None else set()
    missing = [name for name in ALGORITHMS if name in helpful and name not in recipe.algorithms]
    return remedies + [f"add {' and '.join(missing)} to algorithms"] * bool(missing)


def _has_uneven_channels(tensor: Array) -> bool:
    if tensor.ndim < 2:
        return False
    channels = np.moveaxis(np.abs(tensor), 1 if tensor.ndim > 3 else -1, 0)
    peaks = channels.reshape(len(channels), -1).max(1)
    return bool(peaks.max() > _UNEVEN * np.median(peaks))


def _histogram(content: Array, suspect: RoundedTensor) -> Histogram | None:
    values, encoding, encoded = content[np.abs(content) < 1e9].astype(float), suspect.encoding, None
    if encoding is not None:  # Of several channels' ranges, the widest.
        widest = {"scale": (max(encoding.scale),), "zero_point": encoding.zero_point[:1]}
        encoded = span(encoding.model_copy(update=widest))
    ends = [*(encoded or ()), values.min(initial=0), values.max(initial=0)]
    if (low := float(min(ends))) == (high := float(max(ends))):
        return None
    counts = np.histogram(values, _BINS, (low, high))[0]
    return Histogram(low=low, high=high, counts=counts.tolist(), encoded=encoded)
