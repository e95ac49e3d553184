"""The runtime makes the host's very bytes of a frame of any size and stride."""

import numpy as np
import pytest

import npucore
from npucore.domains.vision import preprocess
from support.models import parse
from support.native import (
    PROGRAMS,
    TOOLS,
    attempt,
    call,
    deployed,
    library_in,
    package_folder,
    qemu_in,
)
from support.pictures import PIPELINE, square_detector, squares, write_squares
from support.workspace import Workspace

pytestmark = pytest.mark.native
SIZE = (13, 18)
STEPS = {
    "nv12": preprocess.Nv12,
    "nv21": preprocess.Nv21,
    "color_order": preprocess.ColorOrder,
    "resize": preprocess.Resize,
    "letterbox": preprocess.Letterbox,
    "center_crop": preprocess.CenterCrop,
    "crop": preprocess.Crop,
}
FILTERS = [
    *(("pillow", name) for name in ("nearest", "box", "bilinear", "bicubic", "lanczos")),
    *(("opencv", name) for name in ("nearest", "bilinear", "bicubic")),
]
SOURCES = [  # The channels, and the steps ahead of the resizing.
    (3, {}),
    (3, {"nv21": {"size": (40, 60), "matrix": "jpeg"}}),
    (1, {}),
    (3, {"color_order": {"order": "bgr"}}),
    (3, {"nv12": {"size": (40, 60), "matrix": "bt709"}}),
]


def pipelines(count):
    """The lists' lengths share no factor, so each new case is a new combination."""
    for number in range(count):
        matches, interpolation = FILTERS[number % len(FILTERS)]
        kind = {"matches": matches, "interpolation": interpolation}
        crop = {"size": SIZE, "rounding": ("down", "even")[number // 3 % 2]}
        fits = [
            {"resize": {"size": SIZE, **kind}},
            {"resize": {"short_side": 21, **kind}, "center_crop": crop},
            {"letterbox": {"size": SIZE, **kind}},
        ]
        channels, source = SOURCES[number % len(SOURCES)]
        yield channels, source | fits[number % 3]
    yield 3, {"resize": {"height": 15}, "crop": {"size": SIZE, "top": 2, "left": 3}}
    yield 3, {"center_crop": {"size": SIZE}}


def export_steps(folder, channels, steps):
    shape = f"float[1,{channels},{SIZE[0]},{SIZE[1]}]"
    folder.mkdir()
    workspace = Workspace(folder, parse(f"({shape} x) => ({shape} y) {{ y = Relu (x) }}"))
    for number, name in enumerate(("calibration", "evaluation")):
        levels = np.random.default_rng(number).integers(0, 256, (12, 1, channels, *SIZE))
        np.savez(folder / f"{name}.npz", x=np.float32(levels))
    listed = [{name: settings} for name, settings in steps.items()] + ["normalize"]
    keys = {"preprocess": listed, "quantization": {"precision": "fp32"}, "verify": False}
    return deployed(workspace, "ort", **keys)[1]


def on_the_host(steps, frame):
    for name, settings in steps.items():
        own = {"size": (len(frame) * 2 // 3, frame.shape[1])} if name.startswith("nv") else {}
        frame = STEPS[name](**settings | own)(frame)
    return np.float32(frame.transpose(2, 0, 1)).tobytes()


def random_frame(random, channels, steps):
    """Return the pixels, their bytes with gaps, and the numbers that describe them."""
    height, width = np.exp(random.uniform(0, 6.3, 2)).astype(int)
    is_yuv = next(iter(steps)).startswith("nv")
    if is_yuv:
        height, width, channels = height + height % 2, width + width % 2, 1
    rows, row_bytes = (height * 3 // 2 if is_yuv else height), width * channels
    stride = row_bytes + random.choice([0, 0, 1, 37])
    padded = random.integers(0, 256, (rows, stride), np.uint8)
    if random.random() < 0.3:  # Sharp edges overshoot, and make ties in rounding.
        padded = (padded > 127) * np.uint8(255)
    content = padded.tobytes()[: padded.size - stride + row_bytes]
    offset = height * stride + 5 if is_yuv and random.random() < 0.5 else 0
    if offset:
        content = content[: height * stride] + bytes(5) + content[height * stride :]
    pixels = padded[:, :row_bytes].reshape(rows, width, channels)
    return pixels, content, (height, width, stride, offset)


def assert_equal_bytes(command, apps, folder, frames):
    random, words, expected = np.random.default_rng(0), [], {}
    for app, channels, steps in apps:
        for _ in range(frames):
            pixels, content, numbers = random_frame(random, channels, steps)
            file = folder / str(len(expected))
            file.write_bytes(content)
            words += [app / "model", file, *numbers]
            try:
                expected[file] = on_the_host(steps, pixels), steps, numbers
            except ValueError:
                expected[file] = None, steps, numbers
    call(*command, *words)
    for file, (result, *case) in expected.items():
        got = file.read_bytes()
        assert got == result if result else got.startswith(b"a frame of"), case
    assert sum(result is None for result, *_ in expected.values()) < len(expected) / 4


def test_random_frames_on_x86_and_arm64(toolkit, tmp_path):
    apps = [
        (export_steps(tmp_path / f"app{number}", channels, steps), channels, steps)
        for number, (channels, steps) in enumerate(pipelines(16))
    ]
    program = toolkit.compile(PROGRAMS / "frames.c", tmp_path / "frames")
    assert_equal_bytes([program, library_in(package_folder("onnxruntime"))], apps, tmp_path, 30)
    program = toolkit.compile(PROGRAMS / "frames.c", tmp_path / "frames", kind="arm64")
    command = [*qemu_in(tmp_path / "root"), program, library_in(TOOLS / "arm64/onnxruntime")]
    assert_equal_bytes(command, apps, tmp_path, 12)


def test_boxes_come_in_the_pixels_of_each_frame(toolkit, workspace):
    workspace.use(square_detector())
    bundle, app = deployed(workspace, "ort", **write_squares(workspace.path) | PIPELINE)
    for size, square in [((48, 64), (16, 8, 16, 1)), ((128, 96), (32, 64, 32, 2))]:
        frame = squares(size, square)
        with npucore.open_bundle(bundle) as model:
            expected = model.process(frame)
        assert expected["count"] > 0
        got = toolkit.run_in_c(app, {"pixels": [frame]}, "--frame", "{}x{}".format(*size))
        assert got == [array.tobytes() for array in expected.values()]
    for frame, message in [("9000x4", "from 1 to 8192"), ("4x4:11", "a row of the frame has 12")]:
        assert message in attempt(*toolkit.runner(app), "--frame", frame, "--runs", 1).stderr


def test_java_takes_a_cameras_two_planes(toolkit, tmp_path):
    steps = {"nv21": {"size": (40, 60), "matrix": "jpeg"}, "resize": {"size": SIZE}}
    app = export_steps(tmp_path / "app", 3, steps)
    planes = np.random.default_rng(0).integers(0, 256, (45, 64), np.uint8)
    planes[:30].tofile(app / "luma")
    planes[30:].tofile(app / "chroma")
    files = app / "model", app / "luma", app / "chroma"
    printed = call(*toolkit.java(), "RunFrame", *files, 30, 50, 64, app / "got")
    assert "needs a direct buffer of 2866 bytes" in printed
    assert (app / "got").read_bytes() == on_the_host(steps, planes[:, :50, None])
