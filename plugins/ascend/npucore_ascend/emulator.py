"""Runs a bundle's `deploy.onnx` and `aipp.cfg` themselves, with Ascend's arithmetic."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from npucore.sdk import Array, BackendError, Bundle, Execution, Sample, save_model, session_options
from npucore_ascend import aipp
from npucore_ascend.bundle_files import AIPP, DEPLOY, Deployed
from npucore_ascend.deploy import NMS
from npucore_ascend.lowering import lower
from npucore_ascend.nodes import Inserter


class EmulatorSession:
    def __init__(self, bundle: Bundle, deployed: Deployed, warnings: Sequence[str]) -> None:
        manifest = bundle.manifest
        model = ir.load(bundle.path / DEPLOY)
        if manifest.model is not None:
            _restore_functions(model, bundle.path / manifest.model)
        self._most_boxes = _open_up_nms(model.graph)
        lower(model, None if deployed.precision_mode == "origin" else deployed.float32_nodes)
        self._session = _session_of(model)
        self._aipp = (bundle.path / AIPP).read_text() if AIPP in manifest.files else None
        self._outputs = [spec.name for spec in manifest.outputs]
        if deployed.precision_mode not in {"fp16", "origin"}:
            warnings = [
                *warnings,
                f"The emulator computes {deployed.precision_mode} as plain float16.",
            ]
        self._execution = Execution(
            executed_on="emulator",
            processor="npu",
            description=f"npucore's emulator of Ascend's arithmetic, on {DEPLOY}",
            warnings=tuple(warnings),
        )

    def describe(self) -> Execution:
        return self._execution

    def run(self, samples: Sequence[Sample]) -> Sequence[Sample]:
        return [self._infer(sample) for sample in samples]

    def time(self, sample: Sample, runs: int) -> Sequence[float]:
        raise BackendError("the emulator's time says nothing about the chip.")

    def close(self) -> None:
        self._session = None

    def _infer(self, sample: Sample) -> Sample:
        if self._aipp is not None:
            sample = {
                self._session.get_inputs()[0].name: aipp.emulate(self._aipp, *sample.values())
            }
        results = self._session.run(None, dict(sample))
        if self._most_boxes:
            results = _best_boxes(results[0], results[1], results[2], self._most_boxes)
        return dict(zip(self._outputs, results, strict=True))


def _session_of(model: ir.Model) -> Any:
    import onnxruntime

    options = session_options()
    options.add_session_config_entry("session.disable_quant_qdq", "1")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        path = save_model(model, Path(folder, "lowered.onnx")).path
        return onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])


def _restore_functions(model: ir.Model, source: Path) -> None:
    """A user's own operator runs as the ONNX function that the source model gives for it."""
    unknown = [
        node
        for node in model.graph
        if not onnx.defs.has(node.op_type) and not node.op_type.startswith(("Ascend", NMS))
    ]
    functions = {f.name: f for f in ir.load(source).functions.values()} if unknown else {}
    for node in unknown:
        if (function := functions.get(node.op_type)) is None:
            raise BackendError(
                f"the emulator needs {node.op_type} as an ONNX function in the model."
            )
        function.opset_imports[""] = model.opset_imports[""]
        model.functions[function.identifier()], node.domain = function, function.domain
        model.opset_imports[function.domain] = 1


def _open_up_nms(graph: ir.Graph) -> int:
    """Make the graph end in boxes, scores and ONNX's own selection. Returns how many to keep."""
    if (node := next((node for node in graph if node.op_type == NMS), None)) is None:
        return 0
    add, attributes = Inserter(node), node.attributes
    boxes = add("Reshape", node.inputs[0], add.constant(np.array([1, -1, 4])))
    scores = add("Transpose", node.inputs[1], perm=[0, 2, 1])
    most = add.constant(np.array([attributes["max_size_per_class"].as_int()]))
    limits = (attributes[name].as_float() for name in ("iou_threshold", "score_threshold"))
    kept = add("NonMaxSuppression", boxes, scores, most, *limits)
    boxes.dtype, scores.dtype, kept.dtype = ir.DataType.FLOAT, ir.DataType.FLOAT, ir.DataType.INT64
    graph.outputs[:] = [boxes, scores, kept]
    graph.remove(node, safe=True)
    return attributes["max_total_size"].as_int()


def _best_boxes(boxes: Array, scores: Array, kept: Array, most: int) -> list[Array]:
    kept = kept[np.argsort(-scores[0, kept[:, 1], kept[:, 2]], kind="stable")[:most]]
    columns = (boxes[0, kept[:, 2]], scores[0, kept[:, 1], kept[:, 2]], kept[:, 1])
    padded = [np.zeros((1, most, *column.shape[1:]), np.float32) for column in columns]
    for whole, column in zip(padded, columns, strict=True):
        whole[0, : len(kept)] = column
    return [*padded, np.array([len(kept)], np.int32)]
