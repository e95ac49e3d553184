"""Decide which steps of the pipeline a row's model does itself."""

from collections.abc import Sequence

from npucore.config.rows.row import ResolvedRow
from npucore.contracts.artifacts import Model
from npucore.contracts.errors import InputError, unknown_name
from npucore.domains.vision.fusing import fusion_of, obstacle
from npucore.domains.vision.pipeline import Pipeline, kind_of


def resolve_fuse(row: ResolvedRow, pipeline: Pipeline, forms: Sequence[Model]) -> tuple[str, ...]:
    """Return the labels of the steps to fuse. Raise InputError if a named one cannot be fused.

    `forms` has the model in each variant.
    """

    def refusal(labels: Sequence[str]) -> str | None:
        if not labels:
            return None
        if row.precompiled:
            return f"{labels[0]} cannot be fused into a precompiled model."
        if len(forms) > 1 and (ahead := [step for step in labels if step in pipeline.preprocess]):
            return f"{ahead[0]} cannot be fused with variants, whose padding is added behind it."
        first, *others = forms[-1].inputs
        inputs = [first, *(spec for spec in others if spec.name not in forms[-1].state)]
        fused = pipeline.fusing(labels)
        return obstacle(fused, inputs) or row.plugins.backend.cannot_fuse(
            row.for_plugins, fusion_of(fused, inputs)
        )

    def longest_run(steps_from_network: list[str]) -> list[str]:
        while refusal(steps_from_network):
            steps_from_network.pop()
        return steps_from_network

    preprocess = list(pipeline.preprocess)
    postprocess = list(pipeline.postprocess)
    groups = {"preprocess": preprocess, "postprocess": postprocess}
    for label in preprocess + postprocess:
        groups.setdefault(kind_of(label), []).append(label)
    chosen: list[str] = []
    for name in map(str.lower, row.fuse):
        if name == "auto":
            chosen += longest_run(preprocess[::-1]) + longest_run(postprocess[:])
        elif name in groups:
            chosen += groups[name]
        else:
            raise InputError(f"fuse: {unknown_name('step', name, ['auto', *groups])}")
    labels = tuple(label for label in preprocess + postprocess if label in chosen)
    problem = refusal(labels)
    if problem:
        raise InputError(f'row "{row.name}": fuse: {problem}')
    return labels
