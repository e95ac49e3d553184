"""Quantize with a vendor's own tool, in its environment, and run the result on NHWC images.

Usage: python benchmarks/vendor_peers.py {tensorflow,rknn} MODEL CALIBRATION EVALUATION RESULTS
"""

import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np


def tensorflow(model: str, calibration: np.ndarray):
    """Take the two steps by which TFLiteConverter quantizes the float file that it has made."""
    from ai_edge_litert.interpreter import Interpreter, OpResolverType
    from tensorflow.lite.python.convert import mlir_quantize
    from tensorflow.lite.python.optimize.calibrator import Calibrator

    calibrated = Calibrator(Path(model).read_bytes()).calibrate(lambda: ([x] for x in calibration))
    interpreter = Interpreter(
        model_content=mlir_quantize(calibrated),
        experimental_op_resolver_type=OpResolverType.BUILTIN_REF,
    )
    interpreter.allocate_tensors()

    def infer(image):
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], image)
        interpreter.invoke()
        return interpreter.get_tensor(interpreter.get_output_details()[0]["index"])

    return infer


def rknn(model: str, calibration: np.ndarray):
    from rknn.api import RKNN

    for number, image in enumerate(calibration):
        np.save(f"{number}.npy", np.moveaxis(image, -1, 1))
    Path("list.txt").write_text("\n".join(f"{number}.npy" for number in range(len(calibration))))
    toolkit = RKNN()
    toolkit.config(target_platform="rk3588")
    toolkit.load_onnx(model)
    toolkit.build(do_quantization=True, dataset="list.txt")
    toolkit.init_runtime()
    return lambda image: toolkit.inference([image], data_format="nhwc")[0]


def main(name: str, model: str, calibration: str, evaluation: str, results: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        start = time.perf_counter()
        infer = {"tensorflow": tensorflow, "rknn": rknn}[name](model, np.load(calibration))
        Path(results).with_suffix(".txt").write_text(f"{time.perf_counter() - start:.1f} s")
        np.save(results, np.stack([infer(image) for image in np.load(evaluation)]))


if __name__ == "__main__":
    main(*sys.argv[1:])
