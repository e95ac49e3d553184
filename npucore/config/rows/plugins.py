"""Compose a backend with the config's extensions and the core's default stages."""

from collections import ChainMap
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast

from pydantic import ValidationError

from npucore.config.rows.extensions import Extensions
from npucore.contracts.artifacts import Model, Quantized, Review
from npucore.contracts.backend import Row
from npucore.contracts.errors import BackendError, InputError, UnavailableError
from npucore.contracts.inspection import Inspection
from npucore.contracts.plan import RangeMethod
from npucore.contracts.recipe import TargetRules
from npucore.contracts.settings import Settings, explain
from npucore.contracts.stages import Compiler, Converter, Quantizer, Runtime
from npucore.discovery.hooks import hookimpl
from npucore.discovery.registry import code_digests, compose, load_backend
from npucore.quant.methods import METHODS

if TYPE_CHECKING:
    import onnx_ir as ir

    from npucore.graph.rewrites.basics import Rewrite

_StageT = TypeVar("_StageT")


class _PassThroughConverter:
    def convert(self, model: Model, folder: Path) -> Model:
        return model

    def check(self, quantized: Quantized) -> Review:
        reason = "the backend has no check of its own"
        return Review.completing(
            quantized.source, (), status="unknown", source="npucore", reason=reason
        )


class _DefaultStages:
    def __init__(self, range_methods: Callable[[], Mapping[str, RangeMethod]]) -> None:
        self._range_methods = range_methods

    @hookimpl
    def npucore_range_methods(self) -> Mapping[str, RangeMethod]:
        return METHODS

    @hookimpl(trylast=True)
    def npucore_converter(self) -> Converter:
        return _PassThroughConverter()

    @hookimpl(trylast=True)
    def npucore_quantizer(self, row: Row[Any], rules: TargetRules) -> Quantizer:
        from npucore.quant.engine import Engine

        return Engine(row.recipe, rules, self._range_methods().get(row.recipe.method))


class Plugins:
    """The plugins supply a row's stages: an extension first, then the backend, then the core."""

    def __init__(self, backend: str, extensions: Mapping[str, Any] | None = None) -> None:
        self.backend_name = backend
        self.backend = load_backend(backend)
        self.extensions = dict(extensions or {})
        self._plugins = [
            _DefaultStages(self.range_methods),
            self.backend,
            *Extensions(extensions).by_name.values(),
        ]
        self._hooks = compose(self._plugins)

    @property
    def code_digests(self) -> list[str]:
        """Return digests that change whenever the code of one of the plugins does."""
        return code_digests(self._plugins)

    def implements(self, hook: str) -> bool:
        """Return True if any of the plugins has this hook."""
        return bool(getattr(self._hooks, hook).get_hookimpls())

    def parse_options(self, options: Mapping[str, Any], base: Path) -> Settings:
        """Return the backend's own options model, or raise InputError that names the key."""
        try:
            return self.backend.options.model_validate(dict(options), context={"base": base})
        except ValidationError as error:
            raise InputError(explain(error, under="options")) from None

    def range_methods(self) -> Mapping[str, RangeMethod]:
        """Return the calibration methods by name."""
        return ChainMap(*self._hooks.npucore_range_methods())

    def rewrites(self, row: Row[Any]) -> dict[str, list["Rewrite"]]:
        """Return each operator's rewrites, in the order in which they are tried."""
        from npucore.graph.rewrites.table import REWRITES

        table: dict[str, list[Rewrite]] = {}
        for entries in (*self._hooks.npucore_rewrites(row=row), REWRITES):
            for key, rewrites in entries.items():
                table.setdefault(key, []).extend(rewrites)
        return table

    def target_passes(self, row: Row[Any]) -> list[Callable[["ir.Model"], bool]]:
        """Return the passes that the row's target needs."""
        return [one for passes in self._hooks.npucore_target_passes(row=row) for one in passes]

    def converter(self, row: Row[Any]) -> Converter:
        """Return the row's converter."""
        return cast(Converter, self._hooks.npucore_converter(row=row))

    def quantizer(self, row: Row[Any], rules: TargetRules) -> Quantizer:
        """Return the row's quantizer for a target with these rules."""
        return cast(Quantizer, self._hooks.npucore_quantizer(row=row, rules=rules))

    def compiler(self, row: Row[Any]) -> Compiler:
        """Return the row's compiler, or raise BackendError if no plugin has one."""
        compiler: Compiler | None = self._hooks.npucore_compiler(row=row)
        return self._required(compiler, "npucore_compiler")

    def runtime(self, row: Row[Any]) -> Runtime:
        """Return the row's runtime, or raise UnavailableError if no plugin has one."""
        runtime: Runtime | None = self._hooks.npucore_runtime(row=row)
        if runtime is None:
            raise UnavailableError(
                f'backend "{self.backend_name}" does not implement the npucore_runtime hook.'
            )
        return runtime

    def arithmetic(self, row: Row[Any]) -> Callable[..., Any] | None:
        """Return the target's own rounding for the emulator, if a plugin knows it."""
        return cast(Callable[..., Any] | None, self._hooks.npucore_arithmetic(row=row))

    def inspect(self, path: Path) -> Inspection | None:
        """Return what is in a vendor's file, or None if the backend does not know its format."""
        return cast(Inspection | None, self._hooks.npucore_inspect(path=path))

    def _required(self, stage: _StageT | None, hook: str) -> _StageT:
        if stage is None:
            raise BackendError(f'backend "{self.backend_name}" does not implement the {hook} hook.')
        return stage
