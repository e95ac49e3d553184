"""Hold a model between the rewrites that change its tensors and the quantizer's decisions."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from npucore.contracts.artifacts import Model
from npucore.contracts.plan import LayerMoments, TensorStatistics
from npucore.contracts.recipe import Recipe
from npucore.contracts.stages import Calibration, ProbingCalibration
from npucore.contracts.tensors import Array
from npucore.quant.adapting.adaptation import History


@dataclass(frozen=True)
class Prepared:
    """A model after the rewrites that change its tensors, ahead of any statistics."""

    model: Model
    recipe: Recipe
    notes: tuple[str, ...] = ()
    history: History = field(default_factory=History)
    measured: Model | None = None
    """An earlier form whose calibration still holds, since only `copies` were added to it."""
    copies: Mapping[str, str] = field(default_factory=dict)
    """The tensor that each of those equals."""

    def statistics(self, calibration: Calibration) -> Mapping[str, TensorStatistics]:
        """Return the statistics of the model's tensors."""
        seen = dict(calibration.statistics(self.measured or self.model))
        for copy, source in self.copies.items():
            seen |= {copy: seen[source]} if source in seen else {}
        return seen

    def sensitivities(self, calibration: ProbingCalibration) -> Mapping[str, Array]:
        """Return how much the errors in the model's tensors matter."""
        known = dict(calibration.sensitivities(self.measured or self.model))
        return known | {copy: known[name] for copy, name in self.copies.items() if name in known}

    def moments(self, calibration: Calibration) -> Mapping[str, LayerMoments]:
        """Return the moments of the inputs of the model's layers."""
        return calibration.moments(self.measured or self.model)
