"""Run one peer's W8A8 quantization as its manual has it, in the peers' environment.

Usage: python benchmarks/peers.py PEER MODEL SAMPLES_FOLDER COUNT OUT.onnx
"""

import sys
import time
from pathlib import Path

import numpy as np
import onnx

_FOR_SEQUENTIAL_MSE = 16  # It runs each layer 20 times on each.


def samples(folder: str, count: int):
    return (dict(np.load(file)) for file in sorted(Path(folder).glob("*.npz"))[:count])


def with_onnxruntime(model: str, data, out: str, method: str, per_channel: bool = True) -> None:
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        def get_next(self):
            return next(data, None)

    quantization.quantize_static(
        model,
        out,
        Reader(),
        per_channel=per_channel,
        activation_type=quantization.QuantType.QUInt8,
        calibrate_method=quantization.CalibrationMethod[method],
    )


def aimet_simulation(model: str, data):
    import aimet_onnx

    simulation = aimet_onnx.QuantizationSimModel(
        onnx.load(model),
        param_type=aimet_onnx.int8,
        activation_type=aimet_onnx.int8,
        config_file="htp_v75",
    )
    simulation.compute_encodings(data)
    return simulation


def with_sequential_mse(model: str, inputs: list, out: str) -> None:
    import aimet_onnx

    simulation = aimet_simulation(model, inputs[:1])
    aimet_onnx.apply_seq_mse(simulation, inputs[:_FOR_SEQUENTIAL_MSE])
    simulation.compute_encodings(inputs)
    onnx.save(simulation.to_onnx_qdq(), out)


def with_nncf(model: str, data, out: str, count: int) -> None:
    import nncf

    quantized = nncf.quantize(onnx.load(model), nncf.Dataset(list(data)), subset_size=count)
    onnx.save(quantized, out)


def time_sensitivity(model: str, data, out: str) -> None:
    """Writes the seconds of the analysis alone, without the calibration ahead of it."""
    import aimet_onnx
    import onnxruntime
    from aimet_onnx.utils import make_psnr_eval_fn

    inputs = list(data)
    simulation = aimet_simulation(model, inputs)
    evaluate = make_psnr_eval_fn(onnxruntime.InferenceSession(model), inputs)
    start = time.perf_counter()
    aimet_onnx.analyze_per_layer_sensitivity(simulation, evaluate)
    Path(out).write_text(str(time.perf_counter() - start))


def main(peer: str, model: str, folder: str, count: str, out: str) -> None:
    data = samples(folder, int(count))
    if peer == "aimet":
        onnx.save(aimet_simulation(model, data).to_onnx_qdq(), out)
    elif peer == "aimet-seqmse":
        with_sequential_mse(model, list(data), out)
    elif peer == "aimet-sensitivity":
        time_sensitivity(model, data, out)
    elif peer == "nncf":
        with_nncf(model, data, out, int(count))
    else:
        _, method, *per_tensor = peer.split("-")
        with_onnxruntime(model, data, out, method, not per_tensor)


if __name__ == "__main__":
    main(*sys.argv[1:])
