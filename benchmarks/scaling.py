"""Measure how a process's time and memory grow with samples, nodes and weights.

Usage: python benchmarks/scaling.py samples CONFIG | nodes | diagnose | weights | loading
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from contest import Contest, contest
from onnx import helper
from processes import measure


def samples(config: str) -> None:
    with contest(config, "") as run:
        for count in (20, 200):
            print(f"build, {count} samples: {run.ours(**run.limited('calibration', count))}")
        plain = {"quantization": {"algorithms": []}, **run.limited("calibration", 8)}
        for count in (40, 400):
            cost = run.ours("compare", **plain, **run.limited("evaluation", count))
            print(f"compare, {count} samples: {cost}")


def chain(folder: Path, layers: int, width: int) -> Contest:
    """Gemm and Relu in turns, with external weights that are written one at a time."""
    random, nodes, weights = np.random.default_rng(0), [], []
    with (folder / "weights.data").open("wb") as file:
        for at in range(layers):
            tensor = onnx.TensorProto(name=f"w{at}", data_type=1, dims=[width] * 2, data_location=1)
            place = {"location": "weights.data", "offset": file.tell(), "length": 4 * width**2}
            for key, value in place.items():
                tensor.external_data.add(key=key, value=str(value))
            noise = random.standard_normal((width, width), np.float32) * 0.02 * width**-0.5
            (noise + np.eye(width, dtype=np.float32)).tofile(file)
            weights.append(tensor)
            nodes.append(helper.make_node("Gemm", [f"x{at}", f"w{at}"], [f"y{at}"], transB=1))
            nodes.append(helper.make_node("Relu", [f"y{at}"], [f"x{at + 1}"]))
    ends = [[helper.make_tensor_value_info(f"x{at}", 1, [1, width])] for at in (0, layers)]
    graph = helper.make_graph(nodes, "chain", *ends, weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=10)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    np.save(folder / "calibration.npy", random.random((16, width), np.float32))
    settings = {"model": "model.onnx", "calibration": "calibration.npy", "backends": ["ort"]}
    return Contest(settings, "", folder)


def nodes() -> None:
    for layers in (250, 2500):
        with tempfile.TemporaryDirectory() as folder:
            print(f"{2 * layers} nodes: {chain(Path(folder), layers, 16).ours()}")


def diagnose() -> None:
    for layers in (100, 1000):
        with tempfile.TemporaryDirectory() as folder:
            run, keys = chain(Path(folder), layers, 16), {"evaluation": "evaluation.npy"}
            np.save(Path(folder, "evaluation.npy"), np.random.default_rng(1).random((8, 16), "f"))
            print(f"{2 * layers} nodes: {run.ours('diagnose', **keys)}")


def weights() -> None:
    with tempfile.TemporaryDirectory() as folder:
        run = chain(Path(folder), 33, 4096)
        size = Path(folder, "weights.data").stat().st_size / 1e6
        cost = run.ours()
        print(f"{size:.0f} MB of weights: {cost}, {cost.megabytes / size:.1f} times their size")


def loading() -> None:
    """An application that opens a large float bundle and runs it, beside bare ONNX Runtime."""
    openers = {
        "ONNX Runtime": "import onnxruntime as o; o.InferenceSession(b+'/model.onnx').run(None, x)",
        "npucore": "import npucore; npucore.open_models({'models': {'m': b}})['m'].run(x)",
    }
    start = "import sys, numpy; b, x = sys.argv[1], {'x0': numpy.ones((1, 4096), 'f')}; "
    with tempfile.TemporaryDirectory() as folder:
        chain(Path(folder), 33, 4096).ours(quantization={"precision": "fp32"})
        for name, code in openers.items():
            print(
                f"{name}: {measure([sys.executable, '-c', start + code, Path(folder, 'out/ort')])}"
            )


if __name__ == "__main__":
    runs = samples, nodes, diagnose, weights, loading
    {run.__name__: run for run in runs}[sys.argv[1]](*sys.argv[2:])
