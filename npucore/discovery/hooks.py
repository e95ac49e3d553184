"""Specify the hooks that backends and extensions implement.

For each stage the first result wins. Extensions are asked first, the last one in the config
ahead of the others; then the backend; then the core, which has a default Converter and
Quantizer. A hook is also called in the user's process, so it should only construct its stage.
"""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pluggy

from npucore.contracts.backend import Row
from npucore.contracts.extension import Importer, Metric, SampleResult
from npucore.contracts.inspection import Inspection
from npucore.contracts.operators import Operator
from npucore.contracts.plan import RangeMethod
from npucore.contracts.recipe import TargetRules
from npucore.contracts.stages import Compiler, Converter, Quantizer, Runtime

if TYPE_CHECKING:
    import onnx_ir as ir

PROJECT = "npucore"
hookspec = pluggy.HookspecMarker(PROJECT)
hookimpl = pluggy.HookimplMarker(PROJECT)
"""The decorator that marks a plugin's method as one of the hooks."""


@hookspec(firstresult=True)
def npucore_converter(row: Row[Any]) -> Converter | None:
    """Return the stage that makes the model legal for the target and reviews its nodes."""


@hookspec(firstresult=True)
def npucore_quantizer(row: Row[Any], rules: TargetRules) -> Quantizer | None:
    """Return the stage that applies the row's recipe within the target's rules."""


@hookspec(firstresult=True)
def npucore_compiler(row: Row[Any]) -> Compiler | None:
    """Return the stage that writes the vendor's files."""


@hookspec(firstresult=True)
def npucore_runtime(row: Row[Any]) -> Runtime | None:
    """Return the stage that loads and runs a bundle."""


@hookspec(firstresult=True)
def npucore_arithmetic(row: Row[Any]) -> Callable[..., object] | None:
    """Return the target's `Arithmetic`, with which the emulator gives the target's own bits.

    It is called in the user's process. Without one, the emulator rounds ideally.
    """


@hookspec(firstresult=True)
def npucore_inspect(path: Path) -> Inspection | None:
    """Describe a vendor's file, or return None if it is not yours. A worker calls this."""


@hookspec
def npucore_operators() -> Mapping[str, type[Operator]] | None:
    """Return steps for `preprocess` and `postprocess`, by name. Only extensions are asked."""


@hookspec
def npucore_range_methods() -> Mapping[str, RangeMethod] | None:
    """Return choices for `quantization.method`, by name."""


@hookspec
def npucore_passes() -> Sequence[Callable[["ir.Model"], object]] | None:
    """Return functions that rewrite the normalised model in place and keep its outputs.

    Only extensions are asked.
    """


@hookspec
def npucore_target_passes(row: Row[Any]) -> Sequence[Callable[["ir.Model"], bool]] | None:
    """Return functions that change a float graph in place for the target, and say if they did.

    They run after `convert`, after each round of rewrites and after steps are fused, so a second
    call must change nothing. Unlike a rewrite, they need no refusal, and see the whole graph.
    """


@hookspec
def npucore_rewrites(row: Row[Any]) -> Mapping[str, Sequence[Callable[..., object]]] | None:
    """Return each operator's `Rewrite` functions for refused nodes, to try ahead of `REWRITES`.

    The key of an operator outside ONNX's own domain is "domain.Operator".
    """


@hookspec
def npucore_metrics() -> Mapping[str, Metric] | None:
    """Return new metrics for one row, by name. Only extensions are asked."""


@hookspec
def npucore_importers() -> Mapping[str, Importer] | None:
    """Return readers of other model formats, by format name. Only extensions are asked."""


@hookspec
def npucore_on_result(result: SampleResult) -> str | None:
    """Receive one row's result for one evaluation sample, and return a warning or None.

    Only extensions are asked.
    """
