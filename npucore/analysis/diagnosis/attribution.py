"""Measure how much of the output's noise each rounded tensor causes.

Each tensor is followed to the output on the two samples that it disturbs most where it enters.
Its noise on the other samples is estimated from how much it disturbs them. The noisiest tensors
are then followed on all samples. That time grows with the square of the depth, so in a very deep
model groups of neighbours are rounded together first, and only the noisiest groups are followed.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from npucore.analysis.diagnosis.replay import Replay
from npucore.analysis.diagnosis.rounded_tensors import RoundedTensor
from npucore.contracts.tensors import Array, Sample
from npucore.host.machine import usable_cores
from npucore.metrics.fidelity import squared_error
from npucore.quant.affine import span

MEASURED_EXACTLY = 16
_SCREENING_SAMPLES = 2
_MOST_SCREENED_ALONE, _GROUPS, _OPENED_GROUPS = 1000, 96, 8
_TINY, _ONE_LIKELY_SCORE = 1e-30, 0.25


class _Part(NamedTuple):
    """An output or its scores, whose noise counts against its own signal."""

    output: str
    least_signal: float


@dataclass(frozen=True)
class NoiseContribution:
    """What rounding one tensor, and no other, does to the outputs."""

    tensor: RoundedTensor
    noise: float
    """The ratio of noise to signal, summed over the outputs. The whole state counts as one."""
    clipping: float
    """The share of the noise that comes from values outside the encoding's range."""


def attribute(
    replay: Replay, tensors: Sequence[RoundedTensor], samples: Sequence[Sample]
) -> list[NoiseContribution]:
    """Return the contributions, largest first. The first `MEASURED_EXACTLY` are not estimates."""
    table = _NoiseTable(replay, tensors, samples)
    pending = np.zeros_like(table.local, bool)
    most_disturbed = np.argsort(-table.local, axis=1)[:, :_SCREENING_SAMPLES]
    np.put_along_axis(pending, most_disturbed, True, axis=1)
    pending &= table.local > 0
    if len(tensors) > _MOST_SCREENED_ALONE:
        groups = np.array_split(np.arange(len(tensors)), _GROUPS)
        for quiet in np.argsort(-table.measure_groups(groups))[_OPENED_GROUPS:]:
            pending[groups[quiet]] = False
    order = table.ranking()
    # Once the noisiest are known exactly, an estimate may rank among them, so this repeats.
    while pending.any():
        table.measure(pending)
        order = table.ranking()
        pending = np.isnan(table.noise) & (table.local > 0)
        pending[order[MEASURED_EXACTLY:]] = False
    totals = table.totals()
    clipping = table.clipping_shares(order[:MEASURED_EXACTLY])
    return [NoiseContribution(tensors[at], float(totals[at]), clipping.get(at, 0)) for at in order]


class _NoiseTable:
    """The table has a row for each tensor and a column for each sample.

    `local` is the error where the rounding enters. `noise` is that at the outputs, or NaN until
    it has been measured.
    """

    def __init__(
        self, replay: Replay, tensors: Sequence[RoundedTensor], samples: Sequence[Sample]
    ) -> None:
        self._replay = replay
        self._tensors = tensors
        self._samples = samples
        self._signal = Counter[_Part]()
        # A decoder's cache has dozens of tensors, which would otherwise drown its logits.
        self._weights = {name: 1 / len(replay.state_outputs) for name in replay.state_outputs}
        self.local = np.zeros((len(tensors), len(samples)))
        self.noise = np.full_like(self.local, np.nan)
        self._share_of_group = np.zeros(len(tensors))
        with ThreadPoolExecutor(usable_cores()) as pool:
            for column, (signal, local) in enumerate(pool.map(self._local_errors, samples)):
                self.local[:, column] = local
                self._signal.update(signal)

    def totals(self) -> Array:
        """Return each tensor's measured noise, scaled up to all samples by its local error."""
        seen = np.where(np.isnan(self.noise), 0, self.local).sum(1)
        scaled = np.nansum(self.noise, 1) * self.local.sum(1) / np.where(seen, seen, 1)
        return np.where(seen, scaled, self._share_of_group)

    def ranking(self) -> list[int]:
        return [int(row) for row in np.argsort(-self.totals(), kind="stable")]

    def measure(self, cells: Array) -> None:
        self.noise[cells] = self._output_noise(cells, self._replay.change_of)[cells]

    def measure_groups(self, groups: Sequence[Array]) -> Array:
        """Return each group's noise. Its tensors share that evenly, until they are followed."""
        shares = self.local / np.maximum(self.local.sum(1, keepdims=True), _TINY)
        # A tensor that clips has nearly all its error in a few samples.
        worst = [np.argsort(-shares[rows].max(0))[:_SCREENING_SAMPLES] for rows in groups]

        def noise_of(sample: Sample, values: Sample, group: int) -> float:
            rounding = [self._tensors[row] for row in groups[group]]
            return self._noise_in(self._replay.run(sample, rounding), values)

        noise = np.zeros(len(groups))
        with ThreadPoolExecutor(usable_cores()) as pool:
            for column, sample in enumerate(self._samples):
                if due := [at for at, columns in enumerate(worst) if column in columns]:
                    on_sample = partial(noise_of, sample, self._replay.run(sample))
                    noise[due] += list(pool.map(on_sample, due))
        noise *= len(self._samples) / len(worst[0])
        for rows, total in zip(groups, noise, strict=True):
            disturbed = rows[self.local[rows].any(1)]
            self._share_of_group[disturbed] = total / max(len(disturbed), 1)
        return noise

    def clipping_shares(self, rows: Iterable[int]) -> dict[int, float]:
        """Clip each activation without rounding it, on the sample that it harms most."""
        cells = np.zeros_like(self.local, bool)
        for row in rows:
            if self._tensors[row].kind == "activation" and self._tensors[row].encoding:
                cells[row, np.nan_to_num(self.noise[row]).argmax()] = True
        cells &= self.noise > 0
        shares = self._output_noise(cells, _clipped)[cells] / self.noise[cells]
        return dict(zip(cells.nonzero()[0].tolist(), shares.clip(max=1).tolist(), strict=True))

    def _local_errors(self, sample: Sample) -> tuple[dict[_Part, float], list[float]]:
        values = self._replay.run(sample)
        errors = []
        for tensor in self._tensors:
            change = self._replay.change_of(tensor, values)
            errors.append(sum(squared_error(values[name], change[name]) for name in change))
        return {part: squared_error(own) for part, own in self._parts(values).items()}, errors

    def _parts(self, tensors: Sample) -> dict[_Part, Array]:
        """Return each output, and its scores once more, since a detector's boxes drown them."""
        scores = self._replay.scores_in(tensors)
        parts = {_Part(name, _TINY): tensors[name] for name in self._replay.outputs}
        return parts | {_Part(name, _ONE_LIKELY_SCORE): own for name, own in scores.items()}

    def _noise_in(self, outputs: Sample, values: Sample) -> float:
        exact = self._parts(values)
        # An output that changes its shape counts as lost altogether.
        return sum(
            squared_error(exact[part], new if new.shape == exact[part].shape else 0)
            / max(self._signal[part], part.least_signal)
            * self._weights.get(part.output, 1)
            for part, new in self._parts(outputs).items()
        )

    def _output_noise(
        self, cells: Array, change_of: Callable[[RoundedTensor, Sample], Sample]
    ) -> Array:
        def noise_of(values: Sample, row: int) -> float:
            outputs = self._replay.follow(change_of(self._tensors[row], values), values)
            return self._noise_in(outputs, values)

        noise = np.zeros_like(self.local)
        with ThreadPoolExecutor(usable_cores()) as pool:
            for column in np.flatnonzero(cells.any(axis=0)).tolist():
                values = self._replay.run(self._samples[column])
                rows = np.flatnonzero(cells[:, column])
                noise[rows, column] = list(pool.map(partial(noise_of, values), rows))
        return noise


def _clipped(tensor: RoundedTensor, values: Sample) -> Sample:
    assert tensor.encoding is not None
    return {tensor.name: values[tensor.name].clip(*span(tensor.encoding))}
