"""Print the SQNR of W8A8 from our encodings, beside that of TensorFlow's and Rockchip's quantizers.

Usage: python benchmarks/vendor_quantizers.py TENSORFLOW_PYTHON RKNN_PYTHON CONFIG [CONFIG ...]

Both sides get the same calibration samples, and run on the same kernels: LiteRT's reference ones,
and Rockchip's simulator. A vendor's quantizer starts from our float file, on its default settings.
"""

import json
import os
import sys
from pathlib import Path

import numpy as np
from contest import Contest, contest
from processes import measure
from quantizer_accuracy import outputs, score

import npucore
from npucore.project.opening import open_project
from npucore_litert.interpreter import ports_of
from npucore_rknn.source_model import write_source

CALIBRATION, EVALUATION = 100, 50
_PEERS = Path(__file__).absolute().with_name("vendor_peers.py")


def ours(run: Contest, row: dict, precision: str = "w8a8") -> tuple[Path, object]:
    limits = run.limited("calibration", CALIBRATION) | run.limited("evaluation", 2)
    cost = run.ours(backends=[row], quantization={"precision": precision}, verify=False, **limits)
    return run.folder / "out" / row["backend"], cost


def results(bundle: Path, run: Contest) -> np.ndarray:
    return next(iter(npucore.run(bundle, run.folder / "evaluation.npz").arrays.values()))


def theirs(run: Contest, python: str, name: str, model: Path) -> tuple[np.ndarray, str]:
    arrays = [run.folder / f"{stem}.npy" for stem in ("calibration", "evaluation", "results")]
    measure([python, _PEERS, name, model, *arrays])
    return np.load(arrays[-1]), arrays[-1].with_suffix(".txt").read_text()


def compare(run: Contest, tensorflow_python: str, rknn_python: str) -> None:
    limits = run.limited("calibration", CALIBRATION) | run.limited("evaluation", EVALUATION)
    with open_project(run.settings | limits, progress=False) as project:
        (spec,) = project.model.inputs
        sets = {"calibration": project.calibration().samples(), "evaluation": project.evaluation()}
        for key, samples in sets.items():
            images = np.stack([sample[spec.name] for sample in samples])
            np.save(run.folder / f"{key}.npy", np.moveaxis(images, 2, -1))
    np.savez(run.folder / "evaluation.npz", **{spec.name: images})
    samples = [{spec.name: image} for image in images]
    expected = outputs(run.folder / "model.onnx", samples)

    def show(title: str, actual: np.ndarray, cost: object) -> None:
        print(f"  {title}: {score(expected, actual, samples)} ({cost})", flush=True)

    row = {"backend": "litert", "options": {"kernels": "reference", "micro": False}}
    bundle, cost = ours(run, row)
    show("litert", results(bundle, run), cost)
    bundle, _ = ours(run, row, "fp32")
    _, (port,) = ports_of(
        json.loads((bundle / "manifest.json").read_bytes())["compiled"]["details"]
    )
    found, cost = theirs(run, tensorflow_python, "tensorflow", bundle / "model.tflite")
    show("TensorFlow's converter", np.stack([*map(port.from_file, found)]), cost)

    bundle, cost = ours(run, {"backend": "rknn", "execute_on": "vendor_simulator"})
    show("rknn", results(bundle, run), cost)
    source = write_source(run.folder / "model.onnx", run.folder).path
    show("Rockchip's quantizer", *theirs(run, rknn_python, "rknn", source))


def main(tensorflow_python: str, rknn_python: str, *configs: str) -> None:
    pythons = [str(Path(python).absolute()) for python in (tensorflow_python, rknn_python)]
    os.environ["NPUCORE_RKNN_PYTHON"] = pythons[1]
    for config in configs:
        print(config)
        with contest(config, pythons[0]) as run:
            compare(run, *pythons)


if __name__ == "__main__":
    main(*sys.argv[1:])
