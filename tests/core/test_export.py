"""`export`, without a compiler. tests/native runs its results from C and Java."""

import itertools
import json
import math
import shutil
from pathlib import Path

import jsonschema
import numpy as np
import onnx
import onnx_ir as ir
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import npucore
from npucore.contracts.shipping import Port
from npucore.contracts.tensors import TensorSpec
from npucore.domains.vision import onnx_preprocess, onnx_resize
from npucore.domains.vision.onnx_steps import preprocess_model
from npucore.domains.vision.pipeline import OPERATORS, Pipeline
from npucore.domains.vision.preprocess import Resize
from npucore.exporting import steps_left
from npucore.exporting.conversions import conversion_model
from npucore.exporting.description import RuntimeDescription
from npucore.host.stopwatch import Stopwatch
from npucore.sdk import Encoding
from support.exported import dequantized, description_of, exported_from, quantized, run_exported
from support.models import awkward_model, parse, rows_of, run_onnx
from support.pictures import PIPELINE, noise, square_detector, squares, write_squares
from support.variants import line_config

ROOT = Path(__file__).parents[2]
SCHEMA = json.loads((ROOT / "docs" / "runtime.schema.json").read_bytes())
FLOAT = {"backend": "ort", "quantization": {"precision": "fp32"}}


def built(workspace, row="ort", **keys):
    (result,) = npucore.build(workspace.config(row, **keys), workspace.out).results
    assert result.error is None
    return workspace.out / result.bundle


def exported(bundle, **options):
    folder = bundle.parents[1] / "app"
    result = npucore.export(bundle, folder, **options)
    jsonschema.validate(description_of(folder), SCHEMA)
    return folder, result


def shipped_files(folder):
    files = (path for path in (folder / "model").rglob("*") if path.is_file())
    return {path.relative_to(folder / "model").as_posix() for path in files}


def assert_same(actual, expected):
    assert list(actual) == list(expected)
    for name, array in expected.items():
        np.testing.assert_array_equal(actual[name], array, strict=True)


def detector(workspace, row=FLOAT, **steps):
    workspace.use(square_detector())
    return built(workspace, row, **write_squares(workspace.path), **PIPELINE | steps)


def test_the_published_schema_is_the_current_one():
    assert RuntimeDescription.model_json_schema(mode="serialization") == SCHEMA


@pytest.mark.parametrize(
    ("backend", "files", "vendor"),
    [
        ("ort", {"model.onnx"}, None),
        ("qnn", {"context.onnx", "context_qnn.bin"}, None),
        ("snpe", {"model.dlc"}, "SNPE"),
        ("ascend", {"deploy.onnx", "build.sh"}, "AscendCL"),
    ],
)
def test_only_what_an_application_ships_is_in_the_model_folder(
    backend, files, vendor, tmp_path, qualcomm
):
    # These bundles are a release's, whose wrapper had an IR version that few runtimes load.
    result = npucore.export(ROOT / "tests/release/0bce145/demo" / backend, tmp_path)
    assert shipped_files(tmp_path) == files | {"runtime.json"}
    assert set(description_of(tmp_path)["builds"][0]["files"]) == files
    assert all(onnx.load(file).ir_version <= 13 for file in tmp_path.glob("model/*.onnx"))
    readme = (tmp_path / "README.md").read_text()
    assert '"image"  float32 [1, 1, 8, 8]' in readme
    if vendor:
        assert vendor in result.vendor_runtime
        assert f"{result.vendor_runtime} must" in readme
    else:
        assert result.vendor_runtime is None
        assert "--input image=0.raw" in readme
    assert (tmp_path / "CMakeLists.txt").is_file()


@pytest.mark.slow
def test_a_model_from_a_newer_onnx_is_written_for_the_oldest_runtime(workspace, qualcomm):
    workspace.model.ir_version = onnx.IR_VERSION
    workspace.model.opset_import[0].version = 26
    workspace.use(workspace.model)
    npucore.build(workspace.config("ort", "qnn"), workspace.out)
    models = [onnx.load(file) for file in workspace.out.rglob("*.onnx")]
    assert len(models) == 3
    assert max(model.ir_version for model in models) <= 13
    assert max(opset.version for model in models for opset in model.opset_import) <= 25


@pytest.mark.slow
def test_a_split_model_gives_what_the_bundle_gives(workspace):
    bundle = built(workspace, {"backend": "ort", "cuts": ["/pool"]})
    folder, _ = exported(bundle)
    assert len(description_of(folder)["builds"][0]["stages"][0]["parts"]) == 2
    with npucore.open_bundle(bundle) as model:
        for sample in rows_of(workspace.evaluation):
            assert_same(run_exported(folder, sample), model.run(sample))


@pytest.mark.slow
@pytest.mark.parametrize("size", [(48, 64), (32, 32), (90, 37)])
@pytest.mark.parametrize("clip", [False, True])
def test_pixels_become_the_same_boxes_as_on_the_host(size, clip, workspace):
    nms = {"min_score": 0.2, "max_boxes": 9, "clip": clip}
    bundle = detector(workspace, postprocess=[{"decode_boxes": "yolov8"}, {"nms": nms}])
    folder, result = exported(bundle, frame_size=size)
    assert result.steps == ("letterbox", "normalize", "decode_boxes", "nms")
    # Equal squares of two colours tie, which shows the order of the results.
    frames = [squares(size, (0, 0, 16, 2), (16, 16, 16, 0)), noise(*size), squares(size)]
    with npucore.open_bundle(bundle) as model:
        for frame in frames:
            assert_same(run_exported(folder, {"pixels": frame[None]}), model.process(frame))


def test_steps_that_cannot_go_are_named_with_the_reason(workspace):
    bundle = detector(workspace, postprocess=[*PIPELINE["postprocess"], {"crop_rois": 8}])
    printed = workspace.cli("export", bundle, "--out", "app")
    assert printed.returncode == 0
    for text in (printed.stdout, (workspace.path / "app/README.md").read_text()):
        assert "letterbox" not in text.partition("must do")[2]
        assert "crop_rois" in text.partition("must do")[2]
    frame = squares((32, 32), (8, 8, 8, 1))
    found = run_exported(workspace.path / "app", {"pixels": frame[None]})
    assert found["boxes"][0, 0].tolist() == [8, 8, 16, 16]


def test_raw_frames_and_classifier_steps_go_along(workspace):
    steps = {
        "preprocess": [{"nv21": {"size": [12, 16], "matrix": "jpeg"}}, {"color_order": "bgr"},
                       {"resize": {"short_side": 10}},
                       {"center_crop": 6}, {"normalize": {"mean": 120, "std": 60}}, {"pad": 1}],
        "postprocess": ["softmax", {"top_k": 3}],
    }  # fmt: skip
    bundle = built(workspace, FLOAT, **steps)
    folder, result = exported(bundle)
    assert result.steps_left == {}
    frame = noise(18, 16)[..., :1]
    assert description_of(folder)["builds"][0]["stages"][0]["inputs"][0]["layout"] == "nv21"
    with npucore.open_bundle(bundle) as model:
        expected = model.process(frame.ravel())
    actual = run_exported(folder, {"pixels": frame[None]})
    np.testing.assert_array_equal(actual["classes"], expected["classes"], strict=True)
    np.testing.assert_allclose(actual["scores"], expected["scores"], rtol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("fuse", [["normalize"], ["normalize", "decode_boxes", "nms"]])
def test_fused_steps_are_not_done_twice(fuse, workspace):
    bundle = detector(workspace, FLOAT | {"fuse": fuse})
    folder, _ = exported(bundle, frame_size=(48, 64))
    frame = squares((48, 64), (16, 8, 16, 1))
    with npucore.open_bundle(bundle) as model:
        assert_same(run_exported(folder, {"frame": frame[None]}), model.process(frame))


@pytest.mark.slow
def test_a_tiled_pipeline_goes_along_for_one_tile(workspace):
    bundle = detector(workspace, tiling={"size": 32, "overlap": 8})
    folder, result = exported(bundle, force=True)  # The labels' squares are cut by the tiles.
    assert steps_in(folder) == {"tiling": {"size": [32, 32], "overlap": 8, "max_boxes": 1000}}
    assert result.inputs[0].shape == (1, 32, 32, 3)
    with pytest.raises(npucore.InputError, match="no tiling"):
        exported(bundle, frame_size=(64, 64), force=True)


@pytest.mark.parametrize(
    ("size", "message"),
    [
        ("4x4", "too small for the crop"),
        ("0x9", "from 1 to 8192"),
        ("9000x9000", "from 1 to 8192"),
        ("1080p", "not a height and a width"),
    ],
)
def test_a_frame_size_that_cannot_work_is_refused(size, message, workspace):
    bundle = built(workspace, FLOAT, preprocess=[{"center_crop": 8}])
    printed = workspace.cli("export", bundle, "--out", "app", "--frame-size", size, "--force")
    assert printed.returncode == 2
    assert message in printed.stderr
    assert not (workspace.path / "app").exists()


_SIZES = st.tuples(st.integers(1, 70), st.integers(1, 70))
_FILTERS = [("pillow", name) for name in ("nearest", "box", "bilinear", "bicubic", "lanczos")]
_FILTERS += [("opencv", name) for name in ("nearest", "bilinear", "bicubic")]


@settings(max_examples=60)
@given(_SIZES, _SIZES, st.sampled_from(_FILTERS))
def test_an_exported_resize_gives_the_very_pixels_of_the_host(old, new, kind):
    step = Resize(size=new, matches=kind[0], interpolation=kind[1])
    frame = TensorSpec(name="pixels", dtype="uint8", shape=(1, *old, 3))
    network = TensorSpec(name="x", dtype="float32", shape=(1, 3, *new))
    model = ir.to_proto(preprocess_model({"resize": step}, frame, network))
    pixels = noise(*old)
    actual = run_onnx(model, [{"pixels": pixels[None]}])["x"][0, 0]
    np.testing.assert_array_equal(actual.transpose(1, 2, 0), step(pixels))


@settings(max_examples=25)
@given(st.lists(st.integers(1, 4), min_size=3, max_size=5), st.sampled_from([8, 16]), st.booleans())
def test_conversions_round_and_transpose_as_numpy_does(shape, bits, signed):
    encoding = Encoding(bits=bits, signed=signed, scale=(0.03125,), zero_point=(7,))
    real = Port.of(TensorSpec(name="x", dtype="float32", shape=shape))
    stored = Port.of(TensorSpec(name="q", dtype="float32", shape=shape), encoding)
    moved = {"shape": (shape[0], *shape[2:], shape[1]), "is_transposed": True}
    stored = stored.model_copy(update=moved)
    # Halves of a step show the rounding, and the large values the saturation.
    x = np.float32(np.random.default_rng(0).integers(-600, 600, shape) / 64)
    q = run_onnx(ir.to_proto(conversion_model([(real, stored)])), [{"x": x}])["q"][0]
    described = stored.model_dump()
    np.testing.assert_array_equal(q, np.moveaxis(quantized(x, described), 1, -1), strict=True)
    back = run_onnx(ir.to_proto(conversion_model([(stored, real)])), [{"q": q}])["x"][0]
    np.testing.assert_array_equal(back, dequantized(quantized(x, described), described))


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["w8a8", "w8a16"])
def test_quantized_io_gives_the_integers_of_the_same_results(precision, workspace):
    workspace.use(awkward_model())
    row = {"backend": "ort", "options": {"quantized_io": True}}
    bundle = built(workspace, row, quantization={"precision": precision})
    folder, _ = exported(bundle)
    (stage,) = description_of(folder)["builds"][0]["stages"]
    assert not any("float" in tensor["dtype"] for tensor in stage["inputs"] + stage["outputs"])
    sample = rows_of(workspace.evaluation)[0]
    integers = {
        t["name"]: quantized(sample[t["name"]], t) for t in stage["inputs"] if t["encoding"]
    }
    outputs = run_exported(folder, sample | integers)
    with npucore.open_bundle(bundle) as model:
        actual = {t["name"]: dequantized(outputs[t["name"]], t) for t in stage["outputs"]}
        assert_same(actual, model.run(sample))


def test_quantized_io_says_which_tensors_stay_float(workspace):
    row = {"backend": "ort", "cuts": ["/pool"], "options": {"quantized_io": True}}
    _, result = exported(built(workspace, row))
    assert [spec.dtype for spec in (*result.inputs, *result.outputs)] == ["uint8", "float32"]
    assert result.warnings == ("quantized_io leaves logits in float, as the network needs.",)


@pytest.mark.slow
def test_an_index_gives_each_chip_the_build_that_run_would_pick(workspace, qualcomm):
    npucore.build(
        workspace.config({"backend": "qnn", "target": ["sm8550", "sm8650"]}), workspace.out
    )
    folder = workspace.path / "app"
    assert npucore.export(workspace.out, folder).targets == ("sm8550", "sm8650")
    runs = {chip["name"]: chip["runs"] for chip in description_of(folder)["chips"]}
    assert (runs["sm8650"], runs["sc8380xp"], runs["sm8750"]) == ("sm8650", "sm8550", None)
    assert npucore.export(workspace.out, folder, target="sm8650").targets == ("sm8650",)
    assert shipped_files(folder) == {"runtime.json", "context.onnx", "context_qnn.bin"}
    assert not any(path.is_dir() for path in (folder / "model").iterdir())


@pytest.mark.slow
def test_the_cpu_fallback_has_the_interface_of_the_accelerator(workspace, qualcomm):
    bundle = built(workspace, {"backend": "qnn", "options": {"quantized_io": True}})
    folder, _ = exported(bundle, cpu_fallback=True)
    main, fallback = (build["stages"][0] for build in description_of(folder)["builds"])
    assert (main["inputs"], main["outputs"]) == (fallback["inputs"], fallback["outputs"])
    sample = rows_of(workspace.evaluation)[0]
    logits = run_exported(folder, {"image": quantized(sample["image"], main["inputs"][0])}, build=1)
    with npucore.open_bundle(bundle) as model:
        on_simulator = quantized(model.run(sample)["logits"], main["outputs"][0])
    np.testing.assert_allclose(logits["logits"].astype(int), on_simulator, atol=1)


@pytest.mark.slow
def test_bundles_with_nothing_to_ship_are_refused(workspace, qualcomm):
    script = built(workspace, {"backend": "qnn", "options": {"toolchain": "script"}})
    with pytest.raises(npucore.BackendError, match="Run its script"):
        exported(script)
    with pytest.raises(npucore.InputError, match="on the CPU anyway"):
        exported(built(workspace), cpu_fallback=True)


@pytest.mark.slow
def test_a_backend_without_an_exporter_leaves_its_files_to_the_vendor(workspace, faulty_plugins):
    row = {"backend": "diarist", "options": {"diary": str(workspace.path / "diary")}}
    folder, result = exported(built(workspace, row))
    assert result.vendor_runtime == "the vendor's runtime for diarist"
    assert shipped_files(folder) == {"runtime.json", "model.onnx"}


@pytest.mark.slow
def test_an_extensions_step_keeps_its_neighbours_in_the_application(workspace, faulty_plugins):
    steps = [{"resize": [8, 8]}, {"dim": 0.5}, {"normalize": {"std": 255}}]
    folder, result = exported(built(workspace, FLOAT, extensions=["steps"], preprocess=steps))
    assert list(steps_in(folder)["dim"].values()) == [0.5]
    assert list(result.steps_left) == ["resize", "dim", "normalize"]
    assert result.inputs[0].name == "image"


@pytest.mark.slow
def test_a_users_files_are_never_replaced_or_removed(workspace):
    bundle = built(workspace)
    folder = workspace.path / "app"
    folder.mkdir()
    (folder / "CMakeLists.txt").write_text("project(mine)")
    with pytest.raises(npucore.InputError, match=r"CMakeLists\.txt: already exists"):
        exported(bundle)
    assert [path.name for path in folder.iterdir()] == ["CMakeLists.txt"]
    (folder / "CMakeLists.txt").rename(folder / "mine.txt")
    exported(bundle)
    (folder / "model/labels.txt").write_text("cat")
    exported(bundle)
    assert (folder / "model/labels.txt").read_text() == "cat"
    (folder / "tool/main.cpp").write_text("// Edited.")
    with pytest.raises(npucore.InputError, match=r"main\.cpp: has been changed"):
        exported(bundle)
    assert (folder / "tool/main.cpp").read_text() == "// Edited."


def test_a_damaged_bundle_is_not_exported(workspace):
    bundle = built(workspace)
    shutil.copyfile(workspace.path / "model.onnx", bundle / "model.onnx")
    with pytest.raises(npucore.InputError, match="checksum"):
        exported(bundle)


def test_names_stay_text_in_the_readme(workspace):
    name = "a b; $(x) `y`"
    workspace.use(parse(f'(float[1,4] "{name}") => (float[1,4] y) {{ y = Relu ("{name}") }}'))
    folder, _ = exported(built(workspace, FLOAT))
    assert f"--input '{name}=0.raw'" in (folder / "README.md").read_text()


def steps_in(folder):
    steps = json.loads((folder / "model/steps.json").read_bytes())
    assert "steps.json" in description_of(folder)["builds"][0]["files"]
    assert "steps.json" in (folder / "README.md").read_text(encoding="utf-8")
    assert [step["step"] for step in steps] == list(description_of(folder)["steps_left"])
    return {step["step"]: step["settings"] for step in steps}


@pytest.mark.slow
def test_an_application_can_do_its_steps_from_the_exported_files_alone(tmp_path):
    (tmp_path / "lines").mkdir()
    picture = Image.fromarray(noise(16, 64))
    picture.save(tmp_path / "lines/0.png")
    keys = {
        "preprocess": [
            {"resize": {"height": 8, "interpolation": "bicubic"}},
            {"color_order": "bgr"},
            {"normalize": {"mean": [100, 120, 140], "std": 57}},
        ],
        "postprocess": [{"ctc_decode": list("京沪abcdefghijklmnopqrst")}],
        "calibration": tmp_path / "lines",
        "evaluation": tmp_path / "lines",
    }
    bundle, app = exported_from(line_config(tmp_path, precision="fp32") | keys, tmp_path)

    resize, order, normalize, ctc = steps_in(app).values()
    size = (picture.width * resize["height"] // picture.height, resize["height"])
    pixels = np.asarray(picture.resize(size, Image.Resampling[resize["interpolation"].upper()]))
    pixels = pixels[..., ["rgb".index(channel) for channel in order["order"]]]
    x = np.float32((pixels - normalize["mean"]) / normalize["std"]).transpose(2, 0, 1)[None]
    best = run_exported(app, {"x": x}, variant="middle")["y"].argmax(-1)[0]
    text = "".join(ctc["symbols"][index] for index, _ in itertools.groupby(best)).strip()
    with npucore.open_bundle(bundle) as model:
        assert [text] == model.process(tmp_path / "lines/0.png")["text"].tolist() != [""]


def test_only_the_steps_that_stay_behind_are_described(workspace):
    steps = [{"pad": 1}, {"center_crop": 8}, {"normalize": {"std": 255}}]
    bundle = built(workspace, FLOAT, preprocess=steps)
    folder, result = exported(bundle)
    assert steps_in(folder) == {
        "pad": {"sides": [1, 1, 1, 1], "mode": "constant", "value": 0},
        "center_crop": {"size": [8, 8], "rounding": "down"},
    }
    assert "--frame-size" in result.steps_left["pad"]
    assert "steps.json" not in shipped_files(exported(bundle, frame_size=(20, 30))[0])


def preprocess_graph(steps, size, side):
    pipeline = Pipeline.parse({"preprocess": steps}, OPERATORS, None)
    shape = (1, size[0] * 3 // 2, size[1], 1) if pipeline.raw_frames else (1, *size, 3)
    frame = TensorSpec(name="pixels", dtype="uint8", shape=shape)
    network = TensorSpec(name="x", dtype="float32", shape=(1, side, side, 3))
    return pipeline, frame, preprocess_model(pipeline.preprocess, frame, network)


@pytest.mark.parametrize("kind", _FILTERS)
@pytest.mark.parametrize("size", [(2, 60), (70, 50), (6, 6)])
def test_a_frame_that_is_taken_in_pieces_gives_the_same_pixels(size, kind, monkeypatch):
    for module in (onnx_resize, onnx_preprocess):
        monkeypatch.setattr(module, "FLOATS_AT_ONCE", 2000)
    resize = {"short_side": 6, "matches": kind[0], "interpolation": kind[1]}
    steps = [{"nv12": {"size": size, "matrix": "bt709"}}, {"resize": resize}]
    steps += [{"color_order": "bgr"}, {"crop": {"size": 5, "top": 1}}]
    pipeline, frame, model = preprocess_graph(steps, size, 5)
    pixels = np.random.default_rng(0).integers(0, 256, frame.shape, np.uint8)
    ((expected, _),) = pipeline.prepare(pixels.ravel(), Stopwatch())
    actual = run_onnx(ir.to_proto(model), [{"pixels": pixels}])["x"][0, 0]
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize(
    ("size", "first"),
    [
        ((8192, 8192), {"resize": {"short_side": 10}}),
        ((8192, 8192), {"letterbox": 8}),
        ((1, 8192), {"resize": {"short_side": 10}}),
    ],
)
def test_no_tensor_of_a_huge_or_thin_frame_is_much_larger_than_the_frame(size, first):
    steps = [first, {"normalize": {"std": 255}}, {"center_crop": 8}]
    _, frame, model = preprocess_graph(steps, size, 8)
    made = [value for node in model.graph for value in node.outputs]
    values = [*made, *model.graph.initializers.values()]
    sizes = [math.prod(value.shape.numpy()) * value.dtype.itemsize for value in values]
    assert max(sizes) <= math.prod(frame.shape)


def test_every_built_in_step_has_a_definition_for_applications():
    assert steps_left._DEFINITIONS.keys() == {"tiling", *OPERATORS}
