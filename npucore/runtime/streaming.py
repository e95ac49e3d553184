"""Take prepared inputs through a model and the host's postprocess steps."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

from npucore.contracts.tensors import Sample
from npucore.data.inputs import PreparedInput
from npucore.domains.vision.fusing import with_result_names
from npucore.domains.vision.pipeline import Pipeline
from npucore.domains.vision.results import Postprocessor
from npucore.host.stopwatch import Stopwatch

Infer: TypeAlias = Callable[[Iterable[Sample]], Iterator[Sample]]
"""A function that yields a model's outputs for each sample, in order."""


@dataclass(frozen=True)
class Inference:
    """One call of the model, on a whole image or on one tile of it."""

    input: PreparedInput
    outputs: Sample
    results: Sample | None
    """The postprocessed results of the whole image. They come with its last tile."""


def stream(
    inputs: Iterable[PreparedInput],
    infer: Infer,
    pipeline: Pipeline,
    watch: Stopwatch | None = None,
) -> Iterator[Inference]:
    """Yield each inference in order."""
    waiting: deque[PreparedInput] = deque()  # A session may take several inputs before it answers.
    postprocessor = Postprocessor(pipeline, watch or Stopwatch())

    def samples() -> Iterator[Sample]:
        for prepared in inputs:
            waiting.append(prepared)
            yield prepared.inputs

    for outputs in infer(samples()):
        prepared = waiting.popleft()
        outputs = with_result_names(outputs, pipeline)
        results = postprocessor.add(outputs, prepared)
        yield Inference(prepared, outputs, results)


def results_of(inferences: Iterable[Inference]) -> Iterator[Sample]:
    """Yield the results of each whole image."""
    return (inference.results for inference in inferences if inference.results is not None)
