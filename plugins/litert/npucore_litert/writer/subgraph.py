"""Define a graph of LiteRT's builtin operators, as plain data."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from npucore import sdk

Tensor: TypeAlias = sdk.IntegerTensor


@dataclass
class Operator:
    """One builtin operator, with its options under the names that LiteRT's schema has."""

    code: str
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    options: dict[str, object]
    node: str
    """The model's node whose work it does."""


@dataclass(frozen=True)
class Subgraph:
    """A model at one set of shapes, with its inputs and outputs under the user's names."""

    inputs: Mapping[str, Tensor]
    outputs: Mapping[str, Tensor]
    operators: Sequence[Operator]
    refused: Mapping[str, str] = field(default_factory=dict)
    """Why each node is left out. Its tensors are further ports, so that the rest can be checked."""
    transposed: Collection[str] = ()
    """The outputs that have the model's axis 1 at the end."""

    @property
    def names(self) -> dict[Tensor, str]:
        """Return the names that the ports have in the file."""
        return {tensor: n for side in (self.inputs, self.outputs) for n, tensor in side.items()}

    @property
    def nodes(self) -> dict[str, str]:
        """Return the model's node behind each computed tensor, by the tensor's name in the file."""
        names = self.names
        return {names.get(t, t.name): one.node for one in self.operators for t in one.outputs}
