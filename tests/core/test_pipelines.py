"""Whole pipelines, from image files to task metrics."""

import numpy as np
import onnx
import pytest
from PIL import Image

import npucore
from support.models import parse
from support.pictures import PIPELINE, noise, square_detector, squares, write_squares

FLOAT = {"precision": "fp32"}


@pytest.fixture
def detector(workspace):
    keys = PIPELINE | write_squares(workspace.use(square_detector()).path)
    return lambda *rows, **more: workspace.config(*rows, **keys | {"quantization": FLOAT} | more)


@pytest.mark.slow
def test_fused_and_host_pipelines_reach_the_labels(detector, workspace):
    steps = [{"frame_size": [48, 64]}, *PIPELINE["preprocess"]]
    config = detector({"backend": "ort", "fuse": "auto"}, preprocess=steps)
    (row,) = npucore.compare(config, workspace.out).results
    assert (
        row.metrics == row.unfused.metrics == {"detection_agreement": 100, "map": 100, "map50": 100}
    )
    assert [step.step for step in row.pipeline if step.runs_on == "host"] == [
        "decode",
        "boxes to image",
    ]
    assert npucore.inspect(workspace.out / "ort").inputs[0].dtype == "uint8"
    found = npucore.run(workspace.out / "ort", workspace.path / "images").arrays
    assert found["boxes"][2, 0, 0].tolist() == [16, 16, 32, 32]


def test_lost_boxes_are_counted_without_labels_and_drawn(detector, workspace):
    # Scores share an 8-bit grid with the boxes, and 0.99 lies between two of its steps.
    steps = [{"decode_boxes": "yolov8"}, {"nms": {"min_score": 0.995}}]
    keys = {"evaluation": "images", "postprocess": steps, "gates": {"min_detection_agreement": 90}}
    keys["quantization"] = {"precision": "w8a8", "algorithms": []}
    npucore.compare(detector(**keys), workspace.out)
    page = (workspace.out / "report.html").read_text()
    assert (page.count("without a twin"), page.count("data:image")) == (3, 0)
    config = detector(**keys, pictures=True)
    report = npucore.compare(config, workspace.out)
    assert (report.exit_code, report.results[0].metrics["detection_agreement"]) == (1, 0)
    assert (workspace.out / "report.html").read_text().count("data:image/jpeg") == 3


@pytest.mark.slow
def test_tiles_find_each_object_once_and_rois_come_from_the_whole_image(detector, workspace):
    steps = [*PIPELINE["postprocess"], {"crop_rois": {"size": 4, "max_rois": 5}}]
    keys = {"tiling": {"size": 32, "overlap": 16}, "preprocess": PIPELINE["preprocess"][1:]}
    npucore.build(detector(**keys, postprocess=steps), workspace.out)
    objects = [(0, 0, 8, 0), (28, 28, 8, 1), (60, 16, 8, 2), (120, 56, 8, 0)]
    with npucore.open_bundle(workspace.out / "ort") as model:
        found = model.process(squares((64, 128), *objects))
    assert found["count"] == 4
    boxes = sorted(found["boxes"][0, :4].tolist())
    assert boxes == [[left, top, left + 8, top + 8] for left, top, _, _ in objects]
    assert found["rois"][0, :4].mean((1, 2)).tolist() == [
        [255 * (kind == colour) for colour in range(3)] for kind in found["classes"][0, :4]
    ]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"fuse": "letterbox"}, "letterbox cannot be fused while normalize"),
        ({"fuse": "preprocess"}, "letterbox cannot be fused, as images differ in size"),
        ({"fuse": "nms"}, "nms cannot be fused while decode_boxes"),
        ({"fuse": "normalise"}, "normalize"),
    ],
)
def test_what_cannot_be_fused_is_refused_by_name(row, message, detector):
    with pytest.raises(npucore.InputError, match=message):
        npucore.check(detector({"backend": "ort"} | row))


def test_a_decoder_that_does_not_fit_the_model_is_refused_before_any_data(detector):
    with pytest.raises(npucore.InputError, match=r"decode_boxes: anchor_deltas takes.*1, 7, 49"):
        npucore.check(
            detector(
                postprocess={"decode_boxes": {"format": "anchor_deltas", "anchors": [[1] * 4]}}
            )
        )


@pytest.mark.usefixtures("qualcomm")
@pytest.mark.slow
def test_htp_takes_camera_bytes_and_refuses_nms_by_name(detector, workspace):
    rows = [
        {"backend": "qnn", "name": "bytes", "fuse": ["normalize", "decode_boxes"], "samples": 2},
        {"backend": "qnn", "name": "nms", "fuse": "postprocess"},
    ]
    with pytest.raises(npucore.InputError, match=r'row "nms": fuse: nms'):
        npucore.check(detector(*rows))
    simulated = rows[0] | {"execute_on": "vendor_simulator"}
    config = detector(simulated, quantization={"precision": "fp16"})
    (row,) = npucore.compare(config, workspace.out).results
    assert (row.executed_on, row.metrics["map"]) == ("vendor_simulator", 100)


@pytest.mark.slow
def test_raw_frames_through_a_fused_top_k(workspace):
    (workspace.path / "frames").mkdir()
    for at in range(6):
        noise(8, 8, at).reshape(-1)[:96].tofile(workspace.path / f"frames/{at}.nv12")
    keys = {"calibration": "frames", "evaluation": "frames", "quantization": FLOAT}
    keys |= {
        "preprocess": [
            {"nv12": {"size": 8, "matrix": "bt601"}},
            {"normalize": {"mean": 128, "std": 128}},
        ]
    }
    rows = ["ort", {"backend": "ort", "name": "fused", "fuse": "auto"}]
    config = workspace.config(*rows, **keys, postprocess=["softmax", {"top_k": 3}])
    report = npucore.compare(config, workspace.out)
    assert [row.metrics["top1_agreement"] for row in report.results] == [100, 100]
    host, fused = (
        npucore.run(workspace.out / name, workspace.path / "frames").arrays
        for name in ("ort", "fused")
    )
    np.testing.assert_array_equal(host["classes"], fused["classes"])
    np.testing.assert_allclose(host["scores"], fused["scores"], atol=1e-5)


def test_miou_is_scored_at_the_masks_own_size(workspace):
    workspace.use(parse("(float[1,3,8,8] x) => (float[1,3,8,8] y) { y = Relu (x) }"))
    pixels, mask = squares((16, 16), (0, 0, 16, 0)), np.zeros((16, 16), np.uint8)
    pixels[:, 8:], mask[:, 4:], mask[0] = (0, 255, 0), 1, 255
    for folder, content in (("images", pixels), ("masks", mask)):
        (workspace.path / folder).mkdir()
        Image.fromarray(content).save(workspace.path / folder / "a.png")
    keys = {"calibration": "images", "evaluation": {"path": "images", "labels": "masks"}}
    config = workspace.config(**keys, preprocess={"resize": [8, 8]}, metrics="miou")
    (row,) = npucore.compare(config, workspace.out).results
    assert row.metrics["miou"] == pytest.approx(100 * (4 / 8 + 8 / 12) / 2)


@pytest.mark.slow
@pytest.mark.usefixtures("faulty_plugins")
def test_an_extension_adds_a_step_that_runs_on_the_host(detector, workspace):
    keys = {"preprocess": [*PIPELINE["preprocess"], {"dim": 0.5}]}
    with pytest.raises(npucore.InputError, match='step "dim"'):
        npucore.check(detector(**keys))
    with pytest.raises(npucore.InputError, match="dim runs only on the host"):
        npucore.check(detector({"backend": "ort", "fuse": "dim"}, **keys, extensions="steps"))
    npucore.build(detector(**keys, extensions="steps"), workspace.out)
    assert not npucore.run(workspace.out / "ort", workspace.path / "images").arrays["count"].any()


def test_a_step_is_fused_into_a_model_that_starts_on_the_cpu(workspace):
    row = {"backend": "ascend", "cpu_until": ["/stem/Relu"], "fuse": "postprocess"}
    keys = {"postprocess": ["softmax"], "quantization": {"precision": "fp16"}}
    (built,) = npucore.build(workspace.config(row, **keys), workspace.out).results
    assert built.error is None
    parts = (workspace.out / "ascend").rglob("*.onnx")
    assert any(node.op_type == "Softmax" for part in parts for node in onnx.load(part).graph.node)
    result = npucore.run(workspace.out / "ascend", workspace.path / "evaluation.npz")
    sums = result.arrays["probabilities"].sum(-1)
    np.testing.assert_allclose(sums, 1, rtol=np.finfo(np.float16).eps)


def test_a_step_on_the_host_follows_a_model_that_starts_on_the_cpu(workspace):
    row = {"backend": "ascend", "cpu_until": ["/stem/Relu"]}
    keys = {"postprocess": ["softmax"], "quantization": {"precision": "fp16"}}
    (built,) = npucore.build(workspace.config(row, **keys), workspace.out).results
    assert built.error is None
    result = npucore.run(workspace.out / "ascend", workspace.path / "evaluation.npz")
    np.testing.assert_allclose(result.arrays["probabilities"].sum(-1), 1, rtol=1e-5)
