"""Time the host's steps."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from npucore.contracts.tensors import Array

_ResultT = TypeVar("_ResultT", Array, Mapping[str, Array])


@dataclass
class Stopwatch:
    """Adds up each step's time and the size of its results, by label."""

    seconds: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    bytes: Counter[str] = field(default_factory=Counter)

    def call(self, label: str, work: Callable[..., _ResultT], *arguments: Any) -> _ResultT:
        """Return the result of `work`, and count its time and size under `label`."""
        start = time.perf_counter()
        result = work(*arguments)
        self.seconds[label] += time.perf_counter() - start
        arrays = result.values() if isinstance(result, Mapping) else [result]
        self.bytes[label] += sum(array.nbytes for array in arrays)
        return result
