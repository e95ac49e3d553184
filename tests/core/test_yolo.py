"""Each of Ultralytics' heads is decoded as OpenCV and NumPy would, on the host and in an app."""

import cv2
import numpy as np
import onnx
import pytest
from PIL import Image

import npucore
from npucore.contracts.operators import Geometry, Scene
from npucore.domains.vision.yolo import Yolo
from support.exported import run_exported
from support.models import parse
from support.pictures import noise

SIDE, BOXES, CLASSES, MASKS = 64, 120, 3, 4
SCENE = Scene(Geometry((SIDE, SIDE)), None)
EXTRAS = {"detect": 0, "obb": 1, "pose": 6, "segment": MASKS}


def head_of(task, seed=0):
    random = np.random.default_rng(seed)
    centres, sizes = random.uniform(16, 48, (2, BOXES)), random.uniform(10, 30, (2, BOXES))
    scores, extras = random.random((CLASSES, BOXES)) ** 4, random.normal(size=(EXTRAS[task], BOXES))
    outputs = {"output0": np.float32(np.vstack([centres, sizes, scores, extras]))[None]}
    if task == "segment":
        outputs["output1"] = np.float32(random.normal(size=(1, MASKS, 16, 16)))
    return outputs


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("task", ["detect", "pose", "segment"])
def test_the_boxes_are_those_that_opencv_keeps_with_their_own_extras(task, seed):
    outputs = head_of(task, seed)
    results = Yolo(task=task, keypoints=(2, 3), iou=0.45)(outputs, SCENE)
    rows = outputs["output0"][0].T
    starts, scores = rows[:, :2] - rows[:, 2:4] / 2, rows[:, 4 : 4 + CLASSES]
    boxes = np.hstack([starts, rows[:, 2:4]]).tolist()
    kept = cv2.dnn.NMSBoxesBatched(boxes, scores.max(1), scores.argmax(1), 0.25, 0.45)
    (count,), corners = results["count"], np.hstack([starts, starts + rows[:, 2:4]])[kept]
    assert 5 < count == len(kept) < np.count_nonzero(scores.max(1) > 0.25)
    np.testing.assert_allclose(results["boxes"][0, :count], corners, atol=1e-4)
    np.testing.assert_array_equal(results["classes"][0, :count], scores.argmax(1)[kept])
    assert not any(array[0, count:].any() for array in results.values() if array.ndim > 1)
    extras = rows[kept, 4 + CLASSES :]
    if task == "pose":
        np.testing.assert_array_equal(results["keypoints"][0, :count], extras.reshape(-1, 2, 3))
    for at in range(count) if task == "segment" else ():
        left, top, right, bottom = np.ceil(corners[at] / 4).astype(int)
        whole, mask = np.tensordot(extras[at], outputs["output1"][0], 1) > 0, np.zeros((16, 16))
        mask[top:bottom, left:right] = whole[top:bottom, left:right]
        np.testing.assert_array_equal(results["masks"][0, at], mask)


def test_oriented_boxes_overlap_only_if_they_point_the_same_way():
    bar = [32, 32, 40, 4]
    rows = [
        [*bar, 0.9, 0.5],
        [*bar, 0.8, 0.52],
        [*bar, 0.7, 2.0],
        [33, 32, 4, 40, 0.6, 2.0 + np.pi / 2],
    ]
    results = Yolo(task="obb", iou=0.5)({"output0": np.float32(rows).T[None]}, SCENE)
    assert results["count"] == 2
    np.testing.assert_allclose(results["angles"][0, :2], [0.5, 2.0])


def test_an_end_to_end_head_is_only_thresholded():
    rows = np.float32([[1, 2, 9, 9, 0.5, 7], [1, 2, 9, 9, 0.9, 7], [0, 0, 5, 5, 0.1, 1]])
    results = Yolo(end_to_end=True)({"output0": rows[None]}, SCENE)
    assert (results["count"], results["classes"][0, :3].tolist()) == (2, [7, 7, 0])
    np.testing.assert_array_equal(results["boxes"][0, :2], rows[[1, 0], :4])


def test_a_head_of_another_task_is_named():
    with pytest.raises(
        npucore.InputError, match=r"pose needs over 55 values for each box, but \[1, 7, 120\]"
    ):
        Yolo(task="pose")(head_of("detect"), SCENE)


def exported_by_ultralytics(task, folder):
    """Its head is fixed but for a little of the image, so that every image has boxes."""
    heads = head_of(task)
    lines = " ".join(f"{name} = Add ({name}_head, small)" for name in heads)
    model = parse(
        f"""(float[N,3,H,W] images) => ({", ".join(f"float[] {name}" for name in heads)}) {{
            mean = ReduceMean <keepdims = 0> (images) small = Mul (mean, share) {lines} }}""",
        share=np.float32(0.01),
        **{f"{name}_head": head for name, head in heads.items()},
    )
    said = {"task": task, "imgsz": f"[{SIDE}, {SIDE}]", "kpt_shape": "[2, 3]", "names": "{0: 'é'}"}
    onnx.helper.set_model_props(model, said)
    onnx.save(model, folder / "best.onnx")
    (folder / "photos").mkdir()
    for seed in range(10):
        Image.fromarray(noise(96, 128, seed)).save(folder / f"photos/{seed}.png")
    return folder / "best.onnx"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "figure"),
    [("pose", "keypoint_error"), ("segment", "mask_iou"), ("obb", "angle_error")],
)
def test_a_file_is_compared_and_exported_without_a_config(task, figure, tmp_path):
    model, photos = exported_by_ultralytics(task, tmp_path), tmp_path / "photos"
    report = npucore.compare(model, tmp_path / "out", calibration=photos, backends=["ort"])
    (row,) = report.results
    assert (row.error, row.is_unfit, figure in row.metrics) == (None, False, True)
    assert row.metrics["detection_agreement"] >= 95
    assert "CHANGE" not in (tmp_path / "out/npucore.yaml").read_text("utf-8")
    npucore.export(tmp_path / "out/ort", tmp_path / "app", frame_size=(96, 128))
    with npucore.open_bundle(tmp_path / "out/ort") as opened:
        on_host = opened.process(photos / "0.png")
    in_app = run_exported(tmp_path / "app", {"pixels": noise(96, 128, 0)[None]})
    assert in_app.keys() == on_host.keys()
    for name, array in on_host.items():
        np.testing.assert_allclose(in_app[name], array, atol=1e-3)
    if task == "pose":  # The photo is twice the network's size, with 8 rows of border above it.
        raw = Yolo(task=task, keypoints=(2, 3))(head_of(task), SCENE)["keypoints"][0, 0]
        np.testing.assert_allclose(
            on_host["keypoints"][0, 0], (raw - (0, 8, 0)) * (2, 2, 1), atol=0.5
        )
