"""What the core holds every session to, whoever wrote it."""

from collections.abc import Sequence

from npucore.contracts.artifacts import ExecutedOn, Execution
from npucore.contracts.errors import BackendError, listed
from npucore.contracts.tensors import Sample, TensorSpec


def require_as_named(execution: Execution, named: ExecutedOn | None) -> None:
    if named not in {None, execution.executed_on}:
        raise BackendError(f"asked to execute on {named}, but it chose {execution.executed_on}.")


def checked_outputs(outputs: Sample, specs: Sequence[TensorSpec]) -> Sample:
    """The outputs in the manifest's order, if they have its names, shapes and types."""
    for spec in specs:
        if spec.name not in outputs:
            raise BackendError(
                f'the backend gave no output "{spec.name}", only: {listed(outputs)}.'
            )
        if not spec.fits(array := outputs[spec.name]):
            raise BackendError(
                f'the backend gave output "{spec.name}" as {array.dtype} {list(array.shape)}, '
                f"but the model has {spec}."
            )
    return {spec.name: outputs[spec.name] for spec in specs}
