"""Time a cold build beside the float model's forward passes, and `auto` beside that.

The forward passes are over the same calibration samples, which are prepared beforehand. A build
also scores 16 other samples.

Usage: python benchmarks/build_speed.py CONFIG
"""

import sys
import time

import numpy as np
from contest import contest

from npucore.graph.sessions import cpu_session, infer

SAMPLES = 200


def main(config: str) -> None:
    with contest(config, sys.executable) as run:
        samples = [dict(np.load(file)) for file in sorted(run.folder.glob("samples/*"))[:SAMPLES]]
        session = cpu_session(run.folder / "model.onnx")
        start = time.perf_counter()
        for sample in samples:
            infer(session, sample)
        forward = time.perf_counter() - start
        data = run.limited("calibration", SAMPLES) | run.limited("evaluation", 16)
        plain = run.ours(**data, quantization={}).seconds
        print(
            f"Forward: {forward:.1f} s. Build on ort: {plain:.1f} s, {plain / forward:.1f} times."
        )
        on_qnn = run.ours(**data, quantization={}, backends=["qnn"]).seconds
        auto = run.ours(**data, quantization={"precision": "auto"}, backends=["qnn"]).seconds
        print(f"Build on qnn: {on_qnn:.1f} s. With auto: {auto:.1f} s, {auto / on_qnn:.1f} times.")


if __name__ == "__main__":
    main(*sys.argv[1:])
