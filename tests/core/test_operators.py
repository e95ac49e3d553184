"""Each pipeline step against an outside implementation, and against its own fused form."""

import cv2
import numpy as np
import onnx_ir as ir
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from npucore import InputError
from npucore.domains.vision import onnx_steps
from npucore.domains.vision.boxes import Detections
from npucore.domains.vision.fusing import fusion_of
from npucore.domains.vision.pipeline import OPERATORS, Pipeline
from npucore.domains.vision.results import apply_steps
from npucore.domains.vision.tiling import Tiling
from npucore.host.stopwatch import Stopwatch
from npucore.sdk import Geometry, Scene, TensorSpec
from support.models import parse, run_onnx
from support.pictures import noise

SIZES = st.tuples(st.integers(1, 40), st.integers(1, 40))
RANDOM = np.random.default_rng


def pipeline(**keys):
    return Pipeline.parse(keys, OPERATORS, None)


def before(pixels, *steps):
    return next(pipeline(preprocess=steps).prepare(pixels, Stopwatch()))[0]


def after(arrays, *steps, size=(64, 96)):
    tensors = {f"out{at}": array.astype(np.float32) for at, array in enumerate(arrays)}
    scene = Scene(Geometry(size), None)
    return apply_steps(pipeline(postprocess=steps).postprocess, Stopwatch(), tensors, scene)


def corners(centres, sizes):
    return np.concatenate([centres - sizes / 2, centres + sizes / 2], -1)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


@given(SIZES, SIZES, st.sampled_from(["nearest", "box", "bilinear", "bicubic", "lanczos"]))
def test_resize_is_pillows(source, size, mode):
    expected = Image.fromarray(noise(*source)).resize(size[::-1], Image.Resampling[mode.upper()])
    actual = before(noise(*source), {"resize": {"size": size, "interpolation": mode}})
    np.testing.assert_array_equal(actual, expected)


@given(SIZES, SIZES, st.sampled_from(["nearest", "linear", "cubic"]))
def test_resize_is_within_one_level_of_opencvs(source, size, mode):
    flag = getattr(cv2, f"INTER_{mode.upper()}")
    expected = cv2.resize(noise(*source), size[::-1], interpolation=flag).astype(int)
    name = mode if mode == "nearest" else f"bi{mode}"
    step = {"resize": {"size": size, "interpolation": name, "matches": "opencv"}}
    assert np.abs(before(noise(*source), step) - expected).max() <= (mode != "nearest")


@pytest.mark.parametrize("step", ["nv12", "nv21"])
def test_yuv_is_within_one_level_of_opencvs(step):
    frame = RANDOM(0).integers(16, 236, (30, 24), np.uint8)
    expected = cv2.cvtColor(frame, getattr(cv2, f"COLOR_YUV2RGB_{step.upper()}")).astype(int)
    assert (
        np.abs(
            before(frame.reshape(-1), {step: {"size": [20, 24], "matrix": "bt601"}}) - expected
        ).max()
        <= 1
    )


def test_a_cameras_full_range_keeps_every_grey():
    luma = np.arange(256, dtype=np.uint8)
    frame = np.concatenate([luma, np.full(128, 128, np.uint8)])
    rgb = before(frame, {"nv21": {"size": 16, "matrix": "jpeg"}})
    assert np.array_equal(rgb.reshape(256, 3), np.stack([luma] * 3, 1))


@pytest.mark.parametrize(
    ("rounding", "starts"), [("down", [0, 1, 1, 2, 3]), ("even", [0, 1, 2, 2, 4])]
)
def test_a_centre_crop_rounds_an_odd_margin_as_it_is_told(rounding, starts):
    for margin, start in zip([1, 2, 3, 5, 7], starts, strict=True):
        pixels = noise(4 + margin, 4 + margin)
        cropped = before(pixels, {"center_crop": {"size": 4, "rounding": rounding}})
        assert np.array_equal(cropped, pixels[start : start + 4, start : start + 4])


def test_padding_is_opencvs():
    pixels, sides = noise(9, 7), [1, 2, 3, 4]
    reflected = cv2.copyMakeBorder(pixels, *sides, cv2.BORDER_REFLECT_101)
    filled = cv2.copyMakeBorder(pixels, *sides, cv2.BORDER_CONSTANT, value=[9] * 3)
    assert np.array_equal(before(pixels, {"pad": {"sides": sides, "mode": "reflect"}}), reflected)
    assert np.array_equal(before(pixels, {"pad": {"sides": sides, "value": 9}}), filled)


@given(st.integers(60, 200), st.integers(60, 200), st.booleans())
def test_a_box_maps_back_to_where_it_was(height, width, is_letterbox):
    pixels = np.zeros((height, width, 3), np.uint8)
    box = [width // 2 - 12, height // 2 - 6, width // 2 + 6, height // 2 + 14]
    pixels[box[1] : box[3], box[0] : box[2]] = 255
    steps = [{"resize": {"short_side": 256}}, {"center_crop": 224}, {"pad": [1, 2, 30, 4]}]
    steps = [{"letterbox": [256, 320]}] if is_letterbox else steps
    result, scene = next(pipeline(preprocess=steps).prepare(pixels, Stopwatch()))
    geometry = scene.geometry
    rows, columns = np.nonzero(result[..., 0] > 127)
    seen = np.array([[columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]])
    found = Detections(seen, np.ones(1), np.zeros(1)).in_image(geometry, None)
    np.testing.assert_allclose(found.boxes[0], box, atol=0.6)


@pytest.mark.parametrize(
    "steps",
    [
        [
            {"nv21": {"size": [12, 16], "matrix": "jpeg"}},
            {"color_order": "bgr"},
            {"letterbox": [20, 20]},
        ],
        [
            {"nv12": {"size": [12, 16], "matrix": "bt601"}},
            {"center_crop": 7},
            {"pad": {"sides": 2, "mode": "reflect"}},
        ],
        *(
            [{"frame_size": [12, 16]}, {"resize": {"size": [7, 23], "matches": "opencv"} | mode}]
            for mode in ({"interpolation": name} for name in ("nearest", "bilinear", "bicubic"))
        ),
        [{"frame_size": [12, 16]}, {"normalize": {"mean": [1, 2, 3], "std": 2}}, {"pad": 1}],
    ],
)
def test_fused_preprocessing_is_the_hosts(steps):
    frame = noise(12, 16) if "frame_size" in steps[0] else noise(12, 16).reshape(-1)[:288]
    host = before(frame, *steps).transpose(2, 0, 1)[None]
    shape = ",".join(map(str, host.shape))
    model = ir.from_proto(parse(f"(float[{shape}] x) => (float[{shape}] y) {{ y = Identity (x) }}"))
    whole = pipeline(preprocess=steps)
    network = TensorSpec(name="x", dtype="float32", shape=host.shape)
    fusion = fusion_of(whole.fusing(list(whole.preprocess)), [network])
    onnx_steps.prepend(model, whole.preprocess, fusion.frame, network)
    fused = run_onnx(ir.to_proto(model), [{"pixels": frame.reshape(fusion.frame.shape)}])["y"][0]
    assert np.abs(fused - host).max() <= 1
    assert np.mean(fused == host) > 0.98


def test_yolo_rows_are_decoded():
    rows = RANDOM(0).random((1, 30, 8))
    boxes = corners(rows[..., :2], rows[..., 2:4])
    v5 = after([rows], {"decode_boxes": "yolov5"})
    v8 = after([rows.transpose(0, 2, 1)], {"decode_boxes": "yolov8"})
    for found, scores in ((v5, rows[..., 5:] * rows[..., 4:5]), (v8, rows[..., 4:])):
        np.testing.assert_allclose(found["boxes"], boxes, atol=1e-6)
        np.testing.assert_allclose(found["scores"], scores, atol=1e-6)


def test_raw_yolov5_heads_are_decoded():
    anchors = [[10, 13, 16, 30], [30, 61, 62, 45]]
    heads = [RANDOM(stride).normal(size=(1, 14, 64 // stride, 96 // stride)) for stride in (16, 32)]
    expected = []
    for head, pairs, stride in zip(heads, anchors, (16, 32), strict=True):
        for anchor, y, x in np.ndindex(2, *head.shape[2:]):
            cell = sigmoid(head[0, anchor * 7 : anchor * 7 + 7, y, x])
            size = (2 * cell[2:4]) ** 2 * pairs[2 * anchor : 2 * anchor + 2]
            box = corners((2 * cell[:2] - 0.5 + (x, y)) * stride, size)
            expected.append([*box, *cell[4] * cell[5:]])
    found = after(heads, {"decode_boxes": {"format": "yolov5", "anchors": anchors}})
    np.testing.assert_allclose(np.dstack(list(found.values()))[0], expected, atol=1e-4)


def test_anchor_deltas_are_decoded():
    random = RANDOM(0)
    centres, sizes = random.uniform(5, 50, (2, 9, 2))
    deltas, logits = random.normal(size=(1, 9, 4)), random.normal(size=(1, 9, 3))
    step = {"format": "anchor_deltas", "anchors": corners(centres, sizes).tolist()}
    step |= {"variances": [0.1, 0.1, 0.2, 0.2], "activation": "softmax", "background": True}
    found = after([logits, deltas], {"decode_boxes": step})
    boxes = corners(centres + deltas[..., :2] * 0.1 * sizes, sizes * np.exp(deltas[..., 2:] * 0.2))
    np.testing.assert_allclose(found["boxes"], boxes, atol=1e-4)
    shares = np.exp(logits) / np.exp(logits).sum(-1, keepdims=True)
    np.testing.assert_allclose(found["scores"], shares[..., 1:], atol=1e-6)


@pytest.mark.parametrize("seed", range(8))
def test_nms_is_opencvs_and_the_same_fused(seed):
    random = RANDOM(seed)
    rows = np.hstack([random.uniform(10, 40, (60, 4)), random.random((60, 2))]).astype(np.float32)
    settings = {"iou": 0.3, "min_score": seed / 7, "max_boxes": 5 + 5 * seed}
    steps = [{"decode_boxes": "yolov8"}, {"nms": settings}]
    host = after([rows.T[None]], *steps)
    boxes = np.hstack([rows[:, :2] - rows[:, 2:4] / 2, rows[:, 2:4]]).tolist()
    kept = [
        scores[at]
        for scores in rows.T[4:]
        for at in cv2.dnn.NMSBoxes(boxes, scores.tolist(), seed / 7, 0.3)
    ]
    assert Detections.unpack(host).scores.tolist() == sorted(kept)[::-1][: settings["max_boxes"]]
    spec = TensorSpec(name="x", dtype="float32", shape=(1, 6, 60))
    model = onnx_steps.postprocess_model(pipeline(postprocess=steps).postprocess, [spec], (64, 96))
    for name, array in run_onnx(ir.to_proto(model), [{"x": rows.T[None]}]).items():
        np.testing.assert_array_equal(array[0], host[name])


@given(st.integers(1, 300), st.integers(8, 64), st.integers(0, 6))
def test_tiles_cover_the_image_with_at_least_their_overlap(length, size, overlap):
    spans = [rows for rows, _ in Tiling(size=size, overlap=overlap).windows((length, 1))]
    assert (spans[0].start, spans[-1].stop) == (0, max(length, size))
    assert all(spans[at].stop - spans[at + 1].start >= overlap for at in range(len(spans) - 1))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (
            {"preprocess": [{"pad": 1}, {"nv12": {"size": 8, "matrix": "jpeg"}}]},
            "nv12 reads the raw frame",
        ),
        ({"preprocess": [{"nv12": {"size": [7, 8], "matrix": "jpeg"}}]}, "must be even"),
        ({"preprocess": [{"nv21": [8, 8]}]}, "An Android camera gives jpeg"),
        ({"preprocess": [{"nv12": {"size": 8, "matrix": None}}]}, "say which range"),
        ({"preprocess": [{"letterbox": {"size": 8, "interpolation": "box"}}]}, "only Pillow"),
        ({"preprocess": [{"resize": [8, 8]}, {"center_crop": 9}]}, "center_crop: 8 x 8 is too"),
        ({"preprocess": ["softmax"]}, r"preprocess\[0\].*softmax"),
        ({"postprocess": [{"decode_boxes": "anchor_deltas"}]}, "needs anchors"),
        ({"tiling": 64}, "overlap must be"),
        ({"tiling": 640}, "needs an nms step"),
    ],
)
def test_an_impossible_pipeline_is_refused_by_name(keys, message):
    with pytest.raises(InputError, match=message):
        pipeline(**keys).sizes()
