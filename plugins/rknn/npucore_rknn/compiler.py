"""Define the Converter and the Compiler of an `rknn` row. Both ask the toolkit to build."""

import shutil
from pathlib import Path

from npucore import sdk
from npucore_rknn.building import build
from npucore_rknn.options import RknnRow
from npucore_rknn.toolkit import title

FILE = "model.rknn"
_USAGE = """\
Load the file with `rknn_init` from Rockchip's `librknnrt`, or `librknnmrt` on an RV1106. Its
tensors are in the model's order, and an input of four axes has its channels last. `rknn_query`
gives the integer types and the scales that the NPU has for them. With `rknn_inputs_set` and
`want_float`, `librknnrt` converts from and to float."""


class RknnCompiler:
    """Builds a .rknn file from npucore's encodings."""

    def __init__(self, row: RknnRow) -> None:
        self._row = row

    def convert(self, model: sdk.Model, folder: Path) -> sdk.Model:
        return model

    def check(self, quantized: sdk.Quantized) -> sdk.Review:
        found = build(quantized, self._row.target, None)
        return sdk.Review.of(quantized, title(), found.on_cpu | found.refused, found.on_cpu)

    def compile(self, quantized: sdk.Quantized, folder: Path) -> sdk.Compiled:
        found, is_allowed = (
            build(quantized, self._row.target, folder / FILE),
            self._row.allow_cpu_fallback,
        )
        for node, reason in found.refused.items():
            raise sdk.BackendError(f'with its real ranges and bits, "{node}" is refused. {reason}')
        return sdk.Compiled(
            files=(FILE,),
            processor="npu",
            placement=sdk.Placement.leaving(found.on_cpu, quantized.source, is_allowed=is_allowed),
            costs=found.costs,
            layer_costs=found.layer_costs,
        )

    def export(self, bundle: sdk.Bundle, folder: Path) -> sdk.Exported:
        shutil.copyfile(bundle.path / FILE, folder / FILE)
        return sdk.Exported(
            file=FILE,
            runs_with="Rockchip's RKNN runtime",
            inputs=tuple(map(_input_port, bundle.manifest.inputs)),
            outputs=tuple(map(sdk.Port.of, bundle.manifest.outputs)),
            usage=_USAGE,
        )


def _input_port(spec: sdk.TensorSpec) -> sdk.Port:
    if len(spec.shape) != 4:
        return sdk.Port.of(spec)
    shape = (spec.shape[0], *spec.shape[2:], spec.shape[1])
    return sdk.Port.of(spec).model_copy(update={"shape": shape, "is_transposed": True})
