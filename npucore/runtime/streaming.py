"""Data through a pipeline and a model, one inference at a time."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from npucore.contracts.tensors import Sample
from npucore.data.feed import PreparedInput
from npucore.vision.pipeline import Pipeline, Stopwatch
from npucore.vision.results import Postprocessor

Infer = Callable[[Iterable[Sample]], Iterator[Sample]]


@dataclass(frozen=True)
class Inference:
    piece: PreparedInput
    outputs: Sample
    results: Sample | None
    """Of the whole image, once its last tile is done."""


def stream(
    pieces: Iterable[PreparedInput], infer: Infer, pipeline: Pipeline, watch: Stopwatch
) -> Iterator[Inference]:
    waiting: deque[PreparedInput] = deque()  # A session may take several inputs before it answers.
    finisher = Postprocessor(pipeline, watch)

    def inputs() -> Iterator[Sample]:
        for piece in pieces:
            waiting.append(piece)
            yield piece.inputs

    for outputs in infer(inputs()):
        piece = waiting.popleft()
        yield Inference(piece, outputs, finisher.add(outputs, piece.scene, is_last=piece.is_last))


def with_result_names(infer: Infer, names: Sequence[str]) -> Infer:
    """A fused step's outputs may have had to give way to names that the model already used."""
    if not names:
        return infer
    return lambda samples: (
        dict(zip(names, outputs.values(), strict=True)) for outputs in infer(samples)
    )
