"""Turn samples into single inferences, for work that looks inside the model."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path

from npucore.contracts.artifacts import Model
from npucore.contracts.tensors import Sample
from npucore.data.closed_loop import ClosedLoop
from npucore.data.inputs import PreparedInput
from npucore.data.source import spread
from npucore.data.variants import Variants, resized
from npucore.domains.dataset import Dataset, Tracker
from npucore.graph.sessions import infer

_STEPS_OF_A_SEQUENCE = 4


def float_runner(
    paths: Mapping[str, Path], variants: Variants, most_open: int | None = None
) -> Callable[[Sample], Sample]:
    """Return a function that runs the ONNX file of each sample's variant."""
    from npucore.graph.segments import session_for  # ONNX is slow to import.

    session_of = lru_cache(most_open)(session_for)
    return lambda sample: infer(session_of(paths[variants.name_of(sample)]), sample)


def inferences_of(
    dataset: Dataset,
    model: Model,
    variants: Mapping[str, Model],
    most_steps: int,
    track: Tracker | None = None,
) -> Iterator[tuple[str, Sample]]:
    """Yield the name and the inputs of each inference, resized if they are another variant's.

    Of sequences, it yields at most `most_steps`, evenly spread, each with the state that the float
    model has reached there.
    """
    for where, inputs in _inferences(dataset, variants, most_steps, track):
        yield where, resized(inputs, model.inputs) if dataset.preparer.variants else inputs


def _inferences(
    dataset: Dataset,
    variants: Mapping[str, Model],
    most_steps: int,
    track: Tracker | None,
) -> Iterator[tuple[str, Sample]]:
    prepared, preparer = dataset.prepare(track=track), dataset.preparer
    if not preparer.state:
        yield from ((sample.where, sample.inputs) for sample in prepared)
        return
    paths = {name: variant.path for name, variant in variants.items()}
    plain = dataset.feeding(preparer.pipeline.fusing(()), preparer.network_inputs)
    loop = ClosedLoop(float_runner(paths, preparer.variants, most_open=1), plain.preparer.steps)
    unfused = iter(plain)

    def steps_of(sequence: PreparedInput) -> Iterator[Sample]:
        if preparer.inputs == preparer.network_inputs:
            return loop.inferences(sequence.inputs)
        # The float model lacks the fused steps, so it gets the frames as the host prepares them.
        on_host = loop.inferences(next(unfused))
        pairs = zip(preparer.steps.steps(sequence.inputs), on_host, strict=True)
        return ({**frame, **{name: seen[name] for name in preparer.state}} for frame, seen in pairs)

    steps = (
        (f"{sequence.where}, step {number}", inputs)
        for sequence in prepared
        for number, inputs in enumerate(steps_of(sequence))
    )
    # Counting from the end keeps the choice off the first steps, which meet an empty state.
    total = sum(dataset.lengths)
    wanted = {total - 1 - position for position in spread(total, most_steps)}
    yield from (step for position, step in enumerate(steps) if position in wanted)


def some_inferences(
    dataset: Dataset, positions: Sequence[int], model: Model, variants: Mapping[str, Model]
) -> dict[str, Sample]:
    """Return by name the first tile of each of these samples, or a few steps of each sequence."""
    each = _STEPS_OF_A_SEQUENCE if dataset.preparer.state else 1
    found = (inferences_of(dataset.pick([at]), model, variants, each) for at in positions)
    return dict(chain.from_iterable(islice(inferences, each) for inferences in found))
