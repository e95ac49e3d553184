"""Time exported preprocessing on one thread, beside Pillow's resizing alone.

RUNNER is a release build of `npucore-run`.

Usage: python benchmarks/frames.py RUNNER
"""

import re
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

import numpy as np
import onnx
from PIL import Image

import npucore

FRAMES = ["480x640", "1080x1920", "2160x3840"]
CAMERA = {"nv21": {"size": [1080, 1920], "matrix": "jpeg"}}
BICUBIC = {"resize": {"short_side": 256, "interpolation": "bicubic"}}
PIPELINES = {
    "bilinear, cropped to 224": (224, [{"resize": {"short_side": 256}}, {"center_crop": 224}]),
    "bicubic, cropped to 224": (224, [BICUBIC, {"center_crop": 224}]),
    "letterbox of 640": (640, [{"letterbox": 640}]),
}


def exported(folder: Path, side: int, steps: list) -> Path:
    shape = f"float[1,3,{side},{side}]"
    header = '<ir_version: 10, opset_import: ["": 21]>'
    model = onnx.parser.parse_model(f"{header} g ({shape} x) => ({shape} y) {{ y = Relu (x) }}")
    onnx.save(model, folder / "model.onnx")
    np.savez(folder / "x.npz", x=np.random.default_rng(0).random((4, 1, 3, side, side), "f"))
    config = {
        "model": str(folder / "model.onnx"),
        "calibration": str(folder / "x.npz"),
        "preprocess": [*steps, {"normalize": {"std": 255}}],
        "quantization": {"precision": "fp32"},
        "backends": ["ort"],
    }
    npucore.build(config, folder / "out")
    return npucore.export(folder / "out/ort", folder / "app").folder / "model"


def median_ms(runner: str, model: Path, frame: str) -> str:
    options = ["--stages", "preprocess", "--frame", frame, "--runs", "200", "--threads", "1"]
    printed = subprocess.check_output([runner, model, *options], text=True)
    return "{:.2f}".format(float(re.search(r"p50 ([\d.]+)", printed)[1]))


def pillow_ms(frame: str) -> str:
    height, width = map(int, frame.split("x"))
    image, size = Image.new("RGB", (width, height)), (256 * width // height, 256)
    times = timeit.repeat(lambda: image.resize(size, Image.BILINEAR), number=1, repeat=30)
    return f"{1000 * np.median(times):.2f}"


def main(runner: str) -> None:
    print("| Milliseconds |", " | ".join(FRAMES), "|")
    with tempfile.TemporaryDirectory() as scratch:
        for name, (side, steps) in PIPELINES.items():
            for source, first in (("RGB", []), ("NV21", [CAMERA])):
                model = exported(Path(scratch), side, first + steps)
                times = (median_ms(runner, model, frame) for frame in FRAMES)
                print(f"| {source}, {name} |", " | ".join(times), "|", flush=True)
    print("| Pillow's bilinear resize alone |", " | ".join(map(pillow_ms, FRAMES)), "|")


if __name__ == "__main__":
    main(*sys.argv[1:])
