"""C and Java give the bytes that `npucore run` gives."""

import json
import sys

import numpy as np
import onnx
import pytest
import yaml

import npucore
from npucore.domains.vision.images import read_image
from support.exported import dequantized, description_of, quantized
from support.models import awkward_model, parse
from support.native import ROOT, bytes_of, call, deployed
from support.pictures import PIPELINE, noise, square_detector, squares, write_squares
from support.stacks import write_stack

pytestmark = [pytest.mark.native, pytest.mark.usefixtures("qualcomm")]


def assert_byte_equal(toolkit, app, inputs, result):
    expected = bytes_of(result)
    assert toolkit.run_in_c(app, inputs) == expected
    assert toolkit.run_in_java(app, inputs) == expected
    if result.executed_on == "vendor_simulator":  # A CPU's kernels differ between versions.
        assert toolkit.run_in_c(app, inputs, "--onnxruntime", toolkit.oldest) == expected


@pytest.mark.parametrize("backend", ["qnn", "ort"])
def test_the_released_demo(backend, toolkit, tmp_path):
    bundle = ROOT / "tests/release/0bce145/demo" / backend
    npucore.export(bundle, tmp_path)
    (images,) = np.load(ROOT / "npucore/commands/demo_data/evaluation.npz").values()
    inputs = {"image": np.float32(images[:20]).reshape(20, 1, 1, 8, 8)}
    np.savez(tmp_path / "inputs.npz", **inputs)
    result = npucore.run(bundle, tmp_path / "inputs.npz")
    assert_byte_equal(toolkit, tmp_path, inputs, result)
    assert f"Executed on {result.executed_on}:" in call(*toolkit.runner(tmp_path))


@pytest.mark.parametrize("precision", ["w8a8", "w8a16", "fp16"])
def test_several_inputs_and_outputs_with_awkward_names(precision, toolkit, workspace):
    workspace.use(awkward_model())
    bundle, app = deployed(workspace, "qnn", quantization={"precision": precision})
    result = npucore.run(bundle, workspace.path / "evaluation.npz")
    assert result.executed_on == "vendor_simulator"
    assert_byte_equal(toolkit, app, workspace.evaluation, result)


def test_a_split_model_with_an_output_whose_size_depends_on_the_data(toolkit, workspace):
    text = """(float[1,4,6,6] x, float[1] unused)
        => (float[1,4,6,6] a, float[1,4,6,6] y, int64[4,?] where) {
        [first] a = Conv (x, w1)
        [middle] b = Sin (a)
        [last] y = Conv (b, w2)
        [positive] p = Relu (y)
        [find] where = NonZero (p) }"""
    workspace.use(parse(text, w1=(4, 4, 1, 1), w2=(4, 4, 1, 1)))
    bundle, app = deployed(workspace, {"backend": "qnn", "cuts": ["last"], "cpu_until": ["middle"]})
    with npucore.open_bundle(bundle) as model:
        results = [model.run({"x": x, "unused": np.zeros(1)}) for x in workspace.evaluation["x"]]
    assert len({result["where"].shape for result in results}) > 1
    expected = [b"".join(result[name].tobytes() for result in results) for name in results[0]]
    assert toolkit.run_in_c(app, workspace.evaluation) == expected
    assert toolkit.run_in_java(app, workspace.evaluation) == expected
    assert "parts of the network on the CPU" in call(*toolkit.runner(app))


@pytest.mark.parametrize("precision", ["w8a8", "w8a16"])
def test_quantized_io_skips_the_conversion_and_keeps_the_results(precision, toolkit, workspace):
    workspace.use(awkward_model())
    row = {"backend": "qnn", "options": {"quantized_io": True}}
    bundle, app = deployed(workspace, row, quantization={"precision": precision})
    (stage,) = description_of(app)["builds"][0]["stages"]
    assert [part["processor"] for part in stage["parts"]] == ["npu"]
    data = workspace.evaluation
    integers = {t["name"]: quantized(data[t["name"]], t) for t in stage["inputs"] if t["encoding"]}
    assert len(integers) == 2
    outputs = zip(toolkit.run_in_c(app, data | integers), stage["outputs"], strict=True)
    actual = [dequantized(np.frombuffer(raw, t["dtype"]), t).tobytes() for raw, t in outputs]
    assert actual == bytes_of(npucore.run(bundle, workspace.path / "evaluation.npz"))


@pytest.mark.parametrize("toolchain", ["foreign", "sdk"])
def test_a_binary_with_its_own_names_layouts_and_integers(toolchain, toolkit, workspace):
    """The real compiler makes a binary with the interface that the SDK's converters give."""
    weights = {"w": (5, 3, 1, 1)}
    theirs = """(float[1,4,6,3] in_0) => (float[1,4,6,5] out_0, float[1,3,4,6] spare) {
        spare = Transpose <perm = [0,3,1,2]> (in_0)
        b = Conv (spare, w)
        out_0 = Transpose <perm = [0,2,3,1]> (b) }"""
    workspace.use(parse(theirs, **weights))
    bundle, _ = deployed(
        workspace, {"backend": "qnn", "name": "theirs", "options": {"quantized_io": True}}
    )
    ours = '(float[1,3,4,6] "in:0") => (float[1,5,4,6] "out:0") { "out:0" = Conv ("in:0", w) }'
    workspace.use(parse(ours, **weights))
    row = {"backend": "qnn", "precompiled": str(bundle / "context_qnn.bin")}
    bundle, app = deployed(workspace, row)
    result = npucore.run(bundle, workspace.path / "evaluation.npz")
    np.testing.assert_allclose(result.arrays["out:0"], workspace.expected()["out:0"], atol=0.05)
    if toolchain == "sdk":  # Its tools print no types or scales, so its bundles record none.
        manifest = json.loads((bundle / "manifest.json").read_bytes())
        del manifest["seal"]
        details = manifest["compiled"]["details"]
        details["toolchain"] = "sdk"
        for binding in details["inputs"] + details["outputs"]:
            binding["vendor"] |= {"dtype": "float32", "encoding": None}
        (bundle / "manifest.json").write_text(json.dumps(manifest))
        npucore.export(bundle, app)
    assert_byte_equal(toolkit, app, workspace.evaluation, result)


@pytest.mark.parametrize("options", [{}, {"quantized_io": True}])
def test_pixels_become_boxes_through_the_simulator(options, toolkit, workspace):
    workspace.use(square_detector())
    row = {"backend": "qnn", "options": options}
    keys = write_squares(workspace.path) | PIPELINE
    bundle, app = deployed(workspace, row, {"frame_size": (48, 64)}, **keys)
    files = sorted((workspace.path / "images").iterdir())
    frames = {"pixels": np.stack([read_image(file, grey=False) for file in files])}
    result = npucore.run(bundle, workspace.path / "images")
    assert result.arrays["count"].min() > 0
    assert_byte_equal(toolkit, app, frames, result)


def test_the_steps_run_around_a_network_that_only_its_vendor_can_run(toolkit, workspace):
    workspace.use(square_detector())
    row = {"backend": "ascend", "fuse": ["decode_boxes", "nms"]}
    keys = write_squares(workspace.path) | PIPELINE
    bundle, app = deployed(workspace, row, {"frame_size": (48, 64)}, **keys)
    frame = squares((48, 64), (16, 8, 16, 1))
    (image,) = toolkit.run_in_c(app, {"pixels": [frame]}, "--stages", "preprocess")
    with npucore.open_bundle(bundle) as model:
        outputs = model.run({"image": np.frombuffer(image, np.float32).reshape(1, 3, 32, 32)})
        expected = model.process(frame)
    outputs = {name: [array] for name, array in zip(expected, outputs.values(), strict=True)}
    actual = toolkit.run_in_c(app, outputs, "--stages", "postprocess")
    assert actual == [array.tobytes() for array in expected.values()]


def test_the_networks_own_input_skips_the_preprocess_stage(toolkit, workspace):
    steps = [{"resize": [8, 8]}, {"normalize": {"std": 255}}]
    bundle, app = deployed(workspace, "qnn", preprocess=steps)
    expected = bytes_of(npucore.run(bundle, workspace.path / "evaluation.npz"))
    assert toolkit.run_in_c(app, workspace.evaluation) == expected
    with npucore.open_bundle(bundle) as model:
        logits = model.process(noise(8, 8))["logits"]
    assert toolkit.run_in_c(app, {"pixels": [noise(8, 8)]}) == [logits.tobytes()]


def test_the_oldest_runtime_loads_every_onnx_file_that_we_write(toolkit, workspace):
    model = square_detector()
    model.ir_version, model.opset_import[0].version = onnx.IR_VERSION, 26
    workspace.use(model)
    rows = [
        {"backend": "qnn", "quantization": {"precision": "w8a16"}, "fuse": ["normalize"]},
        {"backend": "ort", "quantization": {"precision": "fp16"}, "cuts": ["rows"]},
        "snpe",
    ]
    config = workspace.config(*rows, **write_squares(workspace.path) | PIPELINE)
    for row in npucore.build(config, workspace.out).results:
        npucore.export(
            workspace.out / row.bundle, workspace.out / f"{row.name}-app", frame_size=(48, 64)
        )
    files = list(workspace.out.rglob("*.onnx"))
    assert len(files) > 15
    program = """if True:
        import sys
        sys.path.insert(0, sys.argv[1])
        import onnxruntime, onnxruntime_qnn as qnn
        assert onnxruntime.__version__ == "1.24.2"
        name = "QNNExecutionProvider"
        onnxruntime.register_execution_provider_library(name, qnn.get_library_path())
        htp = [device for device in onnxruntime.get_ep_devices() if device.ep_name == name]
        settings = {"backend_path": qnn.get_qnn_htp_path(), "soc_model": "57"}
        for file in sys.argv[2:]:
            options = onnxruntime.SessionOptions()
            if file.endswith("context.onnx"):
                options.add_provider_for_devices(htp, settings)
            onnxruntime.InferenceSession(file, options)
    """
    call(sys.executable, "-c", program, toolkit.oldest.parents[2], *files)


@pytest.mark.parametrize(
    ("example", "folder"), [("efficientnet_lite0", "imagenet"), ("fastestdet", "coco")]
)
def test_real_models_from_pixels(example, folder, toolkit, real_data, tmp_path, monkeypatch):
    config = yaml.safe_load((ROOT / "examples" / f"{example}.yaml").read_bytes())
    for step in config.get("postprocess", [])[:1]:
        step["decode_boxes"]["model"] = ROOT / "examples/fastestdet_decoder.onnxtxt"
    config |= {"backends": ["qnn"], "calibration": {"path": config["calibration"], "limit": 16}}
    monkeypatch.chdir(real_data)
    config |= {"verify": False, "quantization": {"precision": "w8a8"}, "evaluation": None}
    npucore.build(config | {"gates": {}, "metrics": []}, tmp_path / "out")
    photo = sorted((real_data / folder / "evaluation").rglob("*.*"))[0]
    frame = read_image(photo, grey=False)
    exported = npucore.export(
        tmp_path / "out/qnn", tmp_path / "app", frame_size=frame.shape[:2], force=True
    )
    assert exported.steps_left == {}
    result = npucore.run(tmp_path / "out/qnn", photo)
    assert result.executed_on == "vendor_simulator"
    assert all(array.any() for array in result.arrays.values())
    inputs = {"pixels": [frame]}
    assert toolkit.run_in_c(tmp_path / "app", inputs, kind="release") == bytes_of(result)
    assert toolkit.run_in_java(tmp_path / "app", inputs) == bytes_of(result)


def test_a_model_in_several_binaries(toolkit, tmp_path):
    config = write_stack(tmp_path)
    rows = [
        {"backend": "qnn", "name": "one"},
        {"backend": "qnn", "name": "cut", "max_binary_mb": 0.25},
    ]
    assert npucore.build(config | {"backends": rows}, tmp_path / "out").exit_code == 0
    npucore.export(tmp_path / "out/cut", tmp_path / "app")
    assert len(list((tmp_path / "app/model").rglob("*.bin"))) > 1
    in_one = npucore.run(tmp_path / "out/one", config["evaluation"])
    assert_byte_equal(toolkit, tmp_path / "app", {"s0": np.load(config["evaluation"])}, in_one)
