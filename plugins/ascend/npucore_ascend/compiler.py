"""Writes the deploy model and its side files, and has atc compile them where it is installed."""

import math
import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx_ir as ir

from npucore.sdk import (
    BackendError,
    Compiled,
    Latency,
    Placement,
    Quantized,
    TensorSpec,
    count_macs,
    load_model,
    save_model,
)
from npucore_ascend import aipp, gears
from npucore_ascend.atc import compile_deploy
from npucore_ascend.bundle_files import AIPP, DEPLOY, KEEP, SCRIPT, Deployed
from npucore_ascend.cann import find_cann
from npucore_ascend.deploy import deploy_model
from npucore_ascend.inspection import read_header
from npucore_ascend.options import AscendRow, family_of, precision_mode_of
from npucore_ascend.socs import PEAKS


class AscendCompiler:
    def __init__(self, row: AscendRow) -> None:
        self._row = row

    def compile(self, quantized: Quantized, folder: Path) -> Compiled:
        row, options, fusion = self._row, self._row.options, quantized.fusion
        model = deploy_model(quantized, options.custom_ops)
        if axes := gears.gear_axes(options):
            gears.require_gears_work(quantized.source, options)
            gears.open_axes(model, axes)
        save_model(model, folder / DEPLOY)
        if fusion is not None and fusion.before:
            (folder / AIPP).write_text(aipp.as_text(aipp.settings_for(fusion, family_of(row))))
        # A node that was spelled out for an older opset keeps its precision in all its parts.
        names = {str(node.name): quantized.user_nodes([str(node.name)])[0] for node in model.graph}
        kept = tuple(
            name for name, own in names.items() if quantized.plan.precisions.get(own) == "fp32"
        )
        if kept and precision_mode_of(row) != "origin":
            (folder / KEEP).write_text("\n".join(kept) + "\n", encoding="utf-8")
        shape = quantized.source.inputs[0].static_shape
        deployed = Deployed(
            precision_mode=precision_mode_of(row),
            float32_nodes=kept,
            batch_gear=shape[0] if options.batch_gears else 0,
            image_gear=shape[2:] if options.image_gears else (),
            nodes=tuple(quantized.source.nodes),
        )
        placement = Placement.all_on("npu", quantized.source)
        return self._finish(deployed, quantized.source.inputs, placement, folder)

    def adopt(
        self, file: Path, inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec], folder: Path
    ) -> Compiled:
        """An .om, or a deploy model from one of Huawei's quantizers."""
        if file.suffix.lower() != ".onnx":
            read_header(file)
            shutil.copyfile(file, folder / "model.om")
            details = Deployed(om="model.om").model_dump(mode="json")
            return Compiled(files=("model.om",), processor="npu", placement=None, details=details)
        model = ir.load(file)
        model.graph.sort()
        for node in model.graph:  # msmodelslim writes an integer, which atc would read as 0.
            if node.op_type in {"AscendQuant", "AscendAntiQuant"}:
                node.attributes.add(
                    ir.AttrFloat32("offset", float(node.attributes["offset"].value))
                )
        saved = save_model(model, folder / DEPLOY)
        if [spec.name for spec in (*saved.inputs, *saved.outputs)] != [
            s.name for s in (*inputs, *outputs)
        ]:
            raise BackendError(
                f"{file} has other inputs or outputs than the model. Is it the same?"
            )
        return self._finish(Deployed(), inputs, None, folder)

    def estimate(self, quantized: Quantized) -> Latency | None:
        """No chip beats its peak arithmetic, or its memory on weights, inputs and outputs."""
        if (peak := self._row.options.peak or PEAKS.get(str(self._row.target))) is None:
            return None
        source, seconds = quantized.source, 0.0
        traffic = sum(
            math.prod(n or 0 for n in s.shape) * np.dtype(s.dtype).itemsize
            for s in (*source.inputs, *source.outputs)
        )
        for node in load_model(source).graph:
            is_integer = quantized.plan.precisions.get(str(node.name)) == "w8a8"
            rate = peak.int8_tops if is_integer else peak.fp16_tflops or peak.int8_tops
            seconds += 2 * (macs := count_macs(node) or 0) / (rate * 1e12)
            if macs and (weight := node.inputs[1]) is not None and weight.const_value is not None:
                traffic += weight.const_value.size * (1 if is_integer else 2)
        if peak.memory_gb_s is not None:
            seconds = max(seconds, traffic / (peak.memory_gb_s * 1e9))
        return (
            Latency(source="roofline", p50_ms=1000 * seconds, estimated_for=self._row.target)
            if seconds
            else None
        )

    def _finish(
        self,
        deployed: Deployed,
        inputs: Sequence[TensorSpec],
        placement: Placement | None,
        folder: Path,
    ) -> Compiled:
        om, passes = compile_deploy(self._row, find_cann(self._row.options), inputs, folder)
        warning = (
            f"atc has not run, so the bundle has no .om. Run its {SCRIPT} where CANN is installed."
        )
        return Compiled(
            files=(om,) if om else (),
            processor="npu",
            placement=placement,
            details=deployed.model_copy(update={"om": om, "fusion_passes": passes}).model_dump(
                mode="json"
            ),
            warnings=() if om else (warning,),
        )
