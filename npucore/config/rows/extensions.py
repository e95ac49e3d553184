"""The extensions that a config names, and what they add to the core's own."""

from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from npucore.contracts.errors import InputError
from npucore.contracts.extension import Importer, Metric, SampleResult
from npucore.contracts.operators import Operator
from npucore.contracts.settings import Settings, explain
from npucore.discovery.registry import code_digests, compose, load_extension
from npucore.host.digests import digest
from npucore.importers import IMPORTERS
from npucore.vision.pipeline import OPERATORS

if TYPE_CHECKING:
    import onnx_ir as ir

# A bundle is the same without these, and runs without their extension.
_ONLOOKERS = {"npucore_importers", "npucore_metrics", "npucore_on_result", "npucore_passes"}


class Extensions:
    def __init__(self, given: Mapping[str, Any] | None = None, base: Path | None = None) -> None:
        """`given` has each one's options, whose paths are relative to `base`."""
        self.members = {name: _configured(name, own, base) for name, own in (given or {}).items()}
        self._hooks = compose(list(self.members.values()))
        self.given = {
            name: member.settings.model_dump(mode="json", exclude_unset=True)
            for name, member in self.members.items()
        }

    @property
    def of_bundles(self) -> dict[str, Any]:
        """The options of those that take part in building or running."""
        return {
            name: self.given[name]
            for name, member in self.members.items()
            if {hook for hook in dir(member) if hook.startswith("npucore_")} - _ONLOOKERS
        }

    @property
    def digest(self) -> str:
        """Of those that can change a model or a score."""
        hooks = (
            self._hooks.npucore_importers,
            self._hooks.npucore_metrics,
            self._hooks.npucore_passes,
        )
        active = [impl.plugin for hook in hooks for impl in hook.get_hookimpls()]
        options = [self.given[name] for name, member in self.members.items() if member in active]
        return digest(options, code_digests(active))

    def operators(self) -> Mapping[str, type[Operator]]:
        return ChainMap(*self._hooks.npucore_operators(), dict(OPERATORS))

    def importers(self) -> Mapping[str, Importer]:
        offered = {
            name: own for some in self._hooks.npucore_importers() for name, own in some.items()
        }
        return offered | {name: own for name, own in IMPORTERS.items() if name not in offered}

    def passes(self) -> Sequence[Callable[["ir.Model"], object]]:
        return [own for some in reversed(self._hooks.npucore_passes()) for own in some]

    def new_metrics(self) -> Mapping[str, Metric]:
        return ChainMap(*self._hooks.npucore_metrics())

    def tell(self, result: SampleResult) -> list[str]:
        """Returns the listeners' warnings."""
        return list(self._hooks.npucore_on_result(result=result))


def _configured(name: str, options: Any, base: Path | None) -> Any:
    member: Any = load_extension(name)
    try:
        model = getattr(member, "options", Settings)
        member.settings = model.model_validate(options or {}, context=base and {"base": base})
    except ValidationError as error:
        raise InputError(explain(error, under=f"extensions.{name}")) from None
    return member
