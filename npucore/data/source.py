"""Define what every form of data offers, and a choice of its samples."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol, Self, TypeAlias

from npucore.contracts.tensors import Array


@dataclass(frozen=True)
class Media:
    """An image, a sound or a run of frames, which a domain has yet to decode."""

    content: Path | Array

    @property
    def suffix(self) -> str | None:
        """Return the file's suffix in lower case, or None for content in memory."""
        return self.content.suffix.lower() if isinstance(self.content, Path) else None


Entry: TypeAlias = Array | Media
"""What a sample holds for one input."""


class Source(Protocol):
    """Gives the samples of one form of data by their index."""

    @property
    def names(self) -> Sequence[str]:
        """Return what a table of labels calls each sample: a relative path, or a number."""

    def where(self, index: int) -> str:
        """Return the words by which a message points at a sample."""

    def read(self, indices: Sequence[int]) -> Iterator[Mapping[str, Entry]]:
        """Yield the samples at `indices`, which ascend."""

    def content_digest(self, indices: Sequence[int]) -> str:
        """Return a digest that changes whenever one of those samples does."""


@dataclass(frozen=True)
class Samples:
    """The samples of `source` at `indices`."""

    title: str
    source: Source
    indices: Sequence[int]
    key: str
    """The prefix of the config keys that messages name."""

    def __len__(self) -> int:
        return len(self.indices)

    @property
    def names(self) -> list[str]:
        """Return each sample's path in its folder or list, or its number in its file."""
        return [self.source.names[index] for index in self.indices]

    def pick(self, positions: Iterable[int]) -> Self:
        """Return the samples at these positions."""
        indices = [self.indices[position] for position in positions]
        return self if indices == self.indices else replace(self, indices=indices)


def spread(count: int, wanted: int) -> list[int]:
    """Return `wanted` of `count` positions, evenly spaced, as data is often sorted by class."""
    wanted = min(wanted, count)
    return [position * count // wanted for position in range(wanted)]
