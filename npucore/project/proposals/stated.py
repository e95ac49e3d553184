"""Define what a model says of itself, as the config's keys."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from npucore.contracts.assessment import OutputTask


@dataclass(frozen=True)
class Stated:
    """What is empty here, the model does not say."""

    source: str = ""
    """Where it was read, in words for a comment."""
    size: tuple[int, int] | None = None
    geometry: Sequence[Mapping[str, Any]] = ()
    """The steps that bring an image to that size."""
    normalize: Mapping[str, Any] | None = None
    postprocess: Sequence[Mapping[str, Any]] = ()
    tasks: Mapping[str, OutputTask] = field(default_factory=dict)
    class_names: Sequence[str] = ()


def in_pixels(mean: Sequence[float], std: Sequence[float], unit: float = 255) -> dict[str, Any]:
    """Return the settings of `normalize`, given those for pixels that were divided by `unit`."""
    return {"mean": [round(v * unit, 4) for v in mean], "std": [round(v * unit, 4) for v in std]}
