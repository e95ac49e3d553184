"""One backend with the config's extensions above it and the core's defaults below it."""

from collections import ChainMap
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar, cast

from npucore.config.rows.extensions import Extensions
from npucore.contracts.artifacts import Model, Quantized, Review, Verdict
from npucore.contracts.backend import Row
from npucore.contracts.errors import BackendError
from npucore.contracts.plan import RangeMethod
from npucore.contracts.recipe import TargetRules
from npucore.contracts.results import Inspection
from npucore.contracts.stages import Compiler, Converter, Quantizer, Runtime
from npucore.discovery.hooks import hookimpl
from npucore.discovery.registry import code_digests, compose, load_backend
from npucore.quant.methods import METHODS

_StageT = TypeVar("_StageT")


class _UnchangedConverter:
    def convert(self, model: Model, folder: Path) -> Model:
        return model

    def check(self, quantized: Quantized) -> Review:
        reason = "the backend has no check of its own"
        return Review(
            verdicts=tuple(
                Verdict(
                    node=node, op_type=op_type, status="unknown", source="npucore", reason=reason
                )
                for node, op_type in quantized.source.nodes.items()
            )
        )


class _Defaults:
    def __init__(self, range_methods: Callable[[], Mapping[str, RangeMethod]]) -> None:
        self._range_methods = range_methods

    @hookimpl
    def npucore_range_methods(self) -> Mapping[str, RangeMethod]:
        return METHODS

    @hookimpl(trylast=True)
    def npucore_converter(self) -> Converter:
        return _UnchangedConverter()

    @hookimpl(trylast=True)
    def npucore_quantizer(self, row: Row[Any], rules: TargetRules) -> Quantizer:
        from npucore.quant.engine import Engine

        return Engine(row.recipe, rules, self._range_methods().get(row.recipe.method))


class Plugins:
    def __init__(self, backend: str, extensions: Mapping[str, Any] | None = None) -> None:
        self.backend = load_backend(backend)
        self.extensions = dict(extensions or {})
        self._members = [
            _Defaults(self.range_methods),
            self.backend,
            *Extensions(extensions).members.values(),
        ]
        self._hooks = compose(self._members)

    @property
    def code_digests(self) -> list[str]:
        return code_digests(self._members)

    def range_methods(self) -> Mapping[str, RangeMethod]:
        return ChainMap(*self._hooks.npucore_range_methods())

    def converter(self, row: Row[Any]) -> Converter:
        return cast(Converter, self._hooks.npucore_converter(row=row))

    def quantizer(self, row: Row[Any]) -> Quantizer:
        return cast(
            Quantizer, self._hooks.npucore_quantizer(row=row, rules=self.backend.rules(row))
        )

    def compiler(self, row: Row[Any]) -> Compiler:
        compiler: Compiler | None = self._hooks.npucore_compiler(row=row)
        return _required(compiler, row, "npucore_compiler")

    def runtime(self, row: Row[Any]) -> Runtime:
        runtime: Runtime | None = self._hooks.npucore_runtime(row=row)
        return _required(runtime, row, "npucore_runtime")

    def inspect(self, path: Path) -> Inspection | None:
        return cast(Inspection | None, self._hooks.npucore_inspect(path=path))


def _required(stage: _StageT | None, row: Row[Any], hook: str) -> _StageT:
    if stage is None:
        raise BackendError(f'backend "{row.backend}" does not implement the {hook} hook.')
    return stage
