"""Record what a release stores and offers, for the tests in `tests/release` to hold.

Run it once, on the released commit, with the qualcomm extra installed:

    python scripts/hold_release.py tests/release/COMMIT

The files are as npucore wrote them, except that the paths in `tuned.yaml` and the JSON documents
are made relative. A folder that has been committed is never made again.
"""

import os
import re
import shutil
import sys
import tempfile
from contextlib import chdir
from importlib.resources import files
from pathlib import Path

import numpy as np
import onnx
import yaml

import npucore

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

SAMPLES = 3
MACHINE_PATH = re.compile(rb"/(work|tmp|root|home|Users|usr|var|opt)/")
SMALL = {"model": "model.onnx", "calibration": "calibration.npz", "evaluation": "evaluation.npz"}
QUICK = {"timing": {"warmup": 1, "runs": 3}}
PIPELINE = {
    "preprocess": [{"resize": [8, 8]}, {"normalize": {"mean": 128, "std": 64}}],
    "postprocess": ["softmax"],
}


def write_config(path, content):
    Path(path).write_text(yaml.safe_dump(content, sort_keys=False), encoding="utf-8")
    return path


def small_model():
    """Two layers keep the bundles that are not the demo's to a few kilobytes each."""
    model = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["": 17]>
        small (float[1, 3, 8, 8] input) => (float[1, 5] logits) {
            convolved = Conv<strides = [2, 2]>(input, kernel)
            active = Relu(convolved)
            flat = Flatten(active)
            logits = Gemm(flat, matrix)
        }
    """)
    random = np.random.default_rng(0)
    for name, shape in {"kernel": (4, 3, 3, 3), "matrix": (36, 5)}.items():
        weights = random.normal(0, 0.2, shape).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, name))
    for node in model.graph.node:
        node.name = node.op_type.lower()
    return model


def store_demo():
    npucore.demo("demo")
    digits = next(Path(str(files("npucore"))).rglob("digits.onnx")).parent
    with np.load(digits / "evaluation.npz") as data:
        np.savez("demo/inputs.npz", **{name: data[name][:SAMPLES] for name in data})


def store_small():
    onnx.save(small_model(), "model.onnx")
    random = np.random.default_rng(1)
    for name, count in {"calibration": 16, "evaluation": 8, "inputs": SAMPLES}.items():
        np.savez(f"{name}.npz", input=random.normal(size=(count, 3, 8, 8)).astype(np.float32))
    npucore.init("model.onnx", "init.yaml")
    rows = [
        {"backend": "ascend", "name": "split", "cuts": ["flat"]},
        {"backend": "ascend", "target": ["Ascend310P3", "Ascend310B4"]},
    ]
    shipping = SMALL | QUICK | {"backends": rows, "gates": {"min_sqnr_db": 15}}
    npucore.compare(write_config("shipping.yaml", shipping), "shipping")
    pipeline = SMALL | QUICK | PIPELINE | {"backends": [{"backend": "ort", "fuse": "postprocess"}]}
    npucore.build(write_config("pipeline.yaml", pipeline), "pipeline")
    tuning = SMALL | QUICK | {"backends": ["ort"], "gates": {"min_sqnr_db": 45}}
    npucore.tune(write_config("untuned.yaml", tuning), "tuning")
    npucore.diagnose("untuned.yaml", "diagnosis")
    entry = {"model": "model.onnx", "calibration": "calibration.npz", "backend": "ort"}
    write_config("models.yaml", {"models": {"quantized": entry, "float": "model.onnx"}})
    for path in [*Path("tuning").glob("*.*"), *Path("diagnosis").glob("*.json")]:
        text = path.read_text(encoding="utf-8").replace(str(Path.cwd()), "..")
        path.write_text(text, encoding="utf-8")


def store_outputs():
    from support.stored import bundles_in, outputs_of, recorded_path

    for bundle in bundles_in(Path()):
        with npucore.open_bundle(bundle) as loaded:
            np.savez(recorded_path(bundle), **outputs_of(loaded, bundle))


def store_everything():
    from support.surface import present_surface

    store_demo()
    Path("small").mkdir()
    with chdir("small"):
        store_small()
    npucore.plugin_new("acme", "plugin")
    store_outputs()
    Path("surface.txt").write_text("\n".join(sorted(present_surface())) + "\n", encoding="utf-8")


def main(destination):
    if destination.exists():
        sys.exit(f"{destination} exists, and a release's files are never made again.")
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["NPUCORE_CACHE_DIR"] = str(Path(scratch, "cache"))
        folder = Path(scratch, "release")
        folder.mkdir()
        with chdir(folder):
            store_everything()
        shutil.copytree(folder, destination, ignore=shutil.ignore_patterns("*.html", ".*"))
    for path in destination.rglob("*"):
        if path.is_file() and MACHINE_PATH.search(path.read_bytes()):
            sys.exit(f"{path} holds a path of this machine. Do not commit it.")


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
