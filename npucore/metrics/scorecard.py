"""Gather the fidelity of all of a row's outputs, one inference at a time."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

import numpy as np

from npucore.contracts.artifacts import OutputKind
from npucore.contracts.assessment import OutputFidelity, OutputTask, Slice
from npucore.contracts.records import updated
from npucore.contracts.tensors import Array, Sample, TensorSpec
from npucore.metrics import FIGURES
from npucore.metrics.equality import COUNTED_TASKS, Equality
from npucore.metrics.fidelity import Fidelity
from npucore.metrics.figures import FIGURES_BY_TASK

# Below this, the noise in a slice is a third of its signal or more.
_LOST_SLICE_DB = 10.0
_HIDDEN_BY_DB = 20.0
_LIKELY = 0.5


class _OutputScore:
    """Accumulates the figures that suit one output."""

    def __init__(
        self, spec: TensorSpec, kind: OutputKind, task: OutputTask, is_stated: bool
    ) -> None:
        self.task, self._kind = task, kind
        self._figures = FIGURES_BY_TASK[task]() if is_stated and task in FIGURES_BY_TASK else None
        self.is_one_number = set(spec.shape) == {1}
        is_probability = kind.content in {"distribution", "decision"}
        # A class that never becomes likely has only noise to show.
        self._fidelity = Fidelity(spec.shape, _LIKELY if is_probability or kind.scores else 0.0)
        self._scores = Fidelity(())
        self._has_likely_score = False
        self._decisions: list[float] = []
        self._equality = None
        if task in COUNTED_TASKS:
            is_whole = kind.content in COUNTED_TASKS or not spec.dtype.startswith("float")
            self._equality = Equality(task, is_whole=is_whole, is_probability=is_probability)

    def add(self, expected: Array, actual: Array) -> None:
        self._fidelity.add(expected, actual)
        if self._figures is not None:
            self._figures.add(expected, actual)
        if self._equality is not None:
            self._equality.add(expected, actual)
        if self._kind.content == "decision":
            self._decisions.append(float(np.mean((expected > _LIKELY) == (actual > _LIKELY))))
        scores, axis = self._kind.scores, self._kind.score_axis
        if axis is not None and expected.shape[axis] > scores[-1]:
            wanted, got = (np.take(side, scores, axis) for side in (expected, actual))
            self._scores.add(wanted, got)
            self._has_likely_score |= bool(wanted.max() > _LIKELY / 2)

    def end_sample(self) -> None:
        self._fidelity.end_sample()

    def result(self) -> OutputFidelity:
        figures = self._figures.results() if self._figures else {}
        result = updated(self._fidelity.result(), task=self.task, figures=figures)
        if self._equality is not None:
            equal, compared = self._equality.percent, self._equality.compared
            return updated(result, equal_values=equal, values=compared, worst_slice=None)
        return updated(
            result,
            decision_agreement=100 * float(np.mean(self._decisions)) if self._decisions else None,
            scores_sqnr_db=self._scores.result().sqnr_db if self._has_likely_score else None,
        )


class Scorecard:
    """Accumulates the fidelity of each output of a model. Without a task, an output is `values`."""

    def __init__(
        self,
        outputs: Sequence[TensorSpec],
        kinds: Mapping[str, OutputKind] | None = None,
        tasks: Mapping[str, OutputTask] | None = None,
        stated: Collection[str] = (),
    ) -> None:
        """The `stated` outputs, whose task the user has named, get that task's figures too."""
        kinds, tasks = kinds or {}, tasks or {}
        self._outputs = {
            spec.name: _OutputScore(
                spec,
                kinds.get(spec.name, OutputKind()),
                tasks.get(spec.name, "values"),
                spec.name in stated,
            )
            for spec in outputs
        }
        self.real_outputs = [n for n, one in self._outputs.items() if one.task not in COUNTED_TASKS]
        """The outputs that have an SQNR, unlike indices, masks and whole numbers."""
        self._embeddings = Fidelity(())
        self._has_embeddings = False

    def add(self, expected: Sample, actual: Sample, inputs: Sample | None = None) -> None:
        """Count one inference. With an `attention_mask`, also compare the pooled embeddings."""
        for name, output in self._outputs.items():
            output.add(expected[name], actual[name])
        mask = (inputs or {}).get("attention_mask", np.empty(0))
        first = next(iter(self._outputs), None)
        if first and mask.ndim == 2 and expected[first].shape[:-1] == mask.shape:
            sums = [(side[first] * (mask > 0)[..., None]).sum(1) for side in (expected, actual)]
            self._embeddings.add(sums[0], sums[1])
            self._has_embeddings = True

    def end_sample(self) -> None:
        """Close a sample, whose steps or tiles are not independent of each other."""
        for output in self._outputs.values():
            output.end_sample()

    def outputs(self) -> dict[str, OutputFidelity]:
        """Return the fidelity of each output, by name."""
        return {name: output.result() for name, output in self._outputs.items()}

    def metrics(self) -> dict[str, float]:
        """Return each metric for its worst output, so that a good output cannot hide it."""
        outputs = self.outputs()
        real = {name: outputs[name] for name in self.real_outputs}
        # On a few samples, the cosine of a single number says little more than its sign.
        vectors = [name for name in real if not self._outputs[name].is_one_number]
        figures: dict[str, list[float | None]] = {
            "sqnr_db": [output.sqnr_db for output in real.values()],
            "cosine": [real[name].cosine for name in vectors or real],
            "worst_slice_sqnr_db": [s.sqnr_db for o in real.values() if (s := o.worst_slice)],
            "embedding_cosine": [self._embeddings.result().cosine] if self._has_embeddings else [],
            "decision_agreement": [output.decision_agreement for output in real.values()],
            "equal_values": [output.equal_values for output in outputs.values()],
        }
        known = {name: [v for v in values if v is not None] for name, values in figures.items()}
        worst = {name: min(values) for name, values in known.items() if values}
        return worst | worst_figures(output.figures for output in outputs.values())

    def warnings(self) -> Iterator[str]:
        """Yield a warning for each output whose good total hides a ruined slice."""
        for name, output in self.outputs().items():
            if worst := lost_slice(output):
                yield (
                    f'Output "{name}" reads {output.sqnr_db:.1f} dB, but index {worst.index} of '
                    f"axis {worst.axis} has only {worst.sqnr_db:.1f} dB. If it joins values of "
                    "very different sizes, split it, or give its last nodes more bits."
                )


def worst_figures(each: Iterable[Mapping[str, float]]) -> dict[str, float]:
    """Return each figure for its worst output."""
    worst: dict[str, float] = {}
    for name, value in (pair for figures in each for pair in figures.items()):
        worst[name] = (max if FIGURES[name].is_error else min)(value, worst.get(name, value))
    return worst


def lost_slice(output: OutputFidelity) -> Slice | None:
    """Return a slice that is ruined, although the output as a whole looks good."""
    worst, limit = output.worst_slice, min(_LOST_SLICE_DB, output.sqnr_db - _HIDDEN_BY_DB)
    return worst if worst is not None and worst.sqnr_db < limit else None
