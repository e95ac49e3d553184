"""Quantize a model by ONNX Runtime's recipe for QNN, and print how it does.

The peer gets npucore's normalised model, which has fixed shapes and no branches. Its SQNR is from
the CPU, node by node. Its latency is the HTP compiler's estimate, if that takes every node.

Usage: python benchmarks/zoo/onnxruntime_recipe.py CONFIG ACTIVATION_BITS SAMPLES
"""

import sys
from contextlib import chdir
from itertools import islice
from pathlib import Path

from onnxruntime import quantization
from onnxruntime.quantization.execution_providers import qnn

from npucore.data.source import spread
from npucore.evaluation.scoring import worst_sqnr_db
from npucore.graph.sessions import cpu_session, infer
from npucore.project.opening import open_project
from npucore.project.project import Project
from npucore_qualcomm.native import provider
from npucore_qualcomm.target.socs import SOCS
from npucore_qualcomm.wheel.log_parsing import latency_estimate

CALIBRATION_SAMPLES = 200
CHIP = "qcs9100"


def quantize(project: Project, bits: int, out: Path) -> None:
    samples = islice(project.calibration().samples(), CALIBRATION_SAMPLES)

    class Reader(quantization.CalibrationDataReader):
        def get_next(self):
            return next(samples, None)

    model = project.model.path
    if qnn.qnn_preprocess_model(model, out.with_name("prepared.onnx")):
        model = out.with_name("prepared.onnx")
    activations = quantization.QuantType[f"QUInt{bits}"]
    weights = quantization.QuantType.QInt8
    config = qnn.get_qnn_qdq_config(
        model, Reader(), activation_type=activations, weight_type=weights, per_channel=True
    )
    quantization.quantize(model, out, config)


def main(config: str, bits: str, count: str) -> None:
    with open_project(config, progress=False) as project, chdir(project.scratch):
        quantized = Path("quantized.onnx").absolute()
        quantize(project, int(bits), quantized)
        dataset = project.evaluation()
        samples = list(dataset.pick(spread(len(dataset), int(count))))
        reference, session = project.reference_model(), cpu_session(quantized, optimise=False)
        actual = [infer(session, sample) for sample in samples]
        print(f"RESULT dB {worst_sqnr_db([*map(reference, samples)], actual):.1f}", flush=True)
        profile = Path("profile.csv").absolute()
        options = {"soc_model": SOCS[CHIP].soc_model, "vtcm_mb": SOCS[CHIP].vtcm_mb}
        options |= {"htp_graph_finalization_optimization_mode": 2, "profiling_level": "basic"}
        context = {"ep.context_enable": "1", "ep.context_file_path": "context.onnx"}
        provider.open_session(quantized, options | {"profiling_file_path": profile}, config=context)
        print(f"RESULT ms {latency_estimate(profile, CHIP).p50_ms:.3g}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
