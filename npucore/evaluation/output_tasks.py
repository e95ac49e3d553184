"""Work out what each output is: from the config, the steps, the graph, its name and its values."""

import re
from collections.abc import Sequence
from statistics import NormalDist

import numpy as np

from npucore.contracts.artifacts import OutputContent
from npucore.contracts.assessment import OutputTask
from npucore.contracts.tensors import Array, TensorSpec
from npucore.domains.vision.postprocess import Softmax, TopK
from npucore.metrics.classification import class_scores
from npucore.project.project import Project

_TASKS: dict[OutputContent | None, OutputTask] = {
    "distribution": "classes",
    "log_distribution": "classes",
    "decision": "scores",
    "embedding": "embedding",
    "mask": "mask",
    "indices": "indices",
    "whole_numbers": "whole_numbers",
}
_CLASS_NAME = re.compile(r"(?i)logit|class|prob")
# The best of a trained classifier's scores stands out this much further than that of noise.
_STANDS_OUT = 1.15
_LEAST_SHARE_OF_VARIANCE = 0.25


def known_tasks(project: Project, *, asks_for_classes: bool) -> dict[str, OutputTask]:
    """Return the task of each output that needs no look at the values.

    `asks_for_classes` says that labels, metrics or gates treat the model as a classifier.
    """
    outputs, stated = shown_outputs(project), project.config.tasks
    kinds = project.output_kinds
    tasks = {o.name: _TASKS[c] for o in outputs if (c := kinds[o.name].content) is not None}
    tasks |= {
        o.name: task for o in outputs if (task := project.domain.task_of(o, project.preparer))
    }
    vectors = [spec.name for spec in outputs if could_hold_classes(project, spec)]
    # A Softmax over each pixel or frame gives scores, and not one class.
    tasks |= {n: "scores" for n, task in tasks.items() if task == "classes" and n not in vectors}
    tasks |= {name: "classes" for name in vectors if name not in tasks and _CLASS_NAME.search(name)}
    ranks = any(isinstance(step, Softmax | TopK) for step in project.pipeline.postprocess.values())
    tasks |= stated
    if (asks_for_classes or ranks) and "classes" not in tasks.values():
        unstated = [name for name in vectors if name not in stated]
        tasks |= dict.fromkeys(unstated[:1], "classes")
    return tasks


def shown_outputs(project: Project) -> list[TensorSpec]:
    """Return the outputs that are not state."""
    return project.preparer.steps.shown_specs(project.model.outputs)


def could_hold_classes(project: Project, output: TensorSpec) -> bool:
    """Return True for one vector of floats. One whose length varies holds frames, not classes."""
    is_fixed = all(output in variant.outputs for variant in project.variants.values())
    is_whole = project.output_kinds[output.name].content in {"mask", "indices", "whole_numbers"}
    return is_fixed and not is_whole and class_scores([output]) is not None


def task_from_values(arrays: Sequence[Array], width: int | None) -> OutputTask:
    """Return what the float model's results look like. `width` is that of a vector of scores."""
    if all(np.isin(array, (0, 1)).all() for array in arrays):
        has_both = any(a.any() for a in arrays) and not all(a.all() for a in arrays)
        return "mask" if has_both and arrays[0].size > 1 else "values"
    if width is None:
        return "values"
    rows = np.concatenate([array.reshape(-1, width) for array in arrays]).astype(np.float64)
    return "classes" if np.isfinite(rows).all() and _look_like_classes(rows) else "values"


def _look_like_classes(rows: Array) -> bool:
    """Return True if each row has a clear winner, and the rows differ in which one that is.

    In doubt they are not, which only holds them to the stricter limit on SQNR.
    """
    if rows.min() >= 0:
        return bool(np.allclose(rows.sum(axis=1), 1, atol=1e-2))
    has_one_winner = len(np.unique(rows.argmax(axis=1))) == 1
    if has_one_winner or rows.var(axis=0).mean() < _LEAST_SHARE_OF_VARIANCE * rows.var():
        return False
    width = rows.shape[1]
    best_of_noise = NormalDist().inv_cdf((width - 0.375) / (width + 0.25))
    best = (rows.max(axis=1) - rows.mean(axis=1)) / (rows.std(axis=1, ddof=1) + 1e-30)
    worst = (rows.mean(axis=1) - rows.min(axis=1)) / (rows.std(axis=1, ddof=1) + 1e-30)
    return bool(np.median(best) > _STANDS_OUT * max(best_of_noise, float(np.median(worst))))
