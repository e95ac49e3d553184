"""The config's `constants` and `outputs`, and what `init` proposes for them."""

import numpy as np
import onnx
import pytest
import yaml

import npucore
from support.models import parse, rows_of, run_onnx, sqnr

RATE = {"sr": 16000}


def voice_detector():
    """Like Silero's: a branch on the sample rate, a recurrent state, and one length that fits."""
    return parse(
        """(float[batch,samples] sound, float[2,batch,8] state, int64 sr)
            => (float[batch,8] speech, float[2,batch,8] next) {
            is_wide = Equal (sr, wide)
            features = If (is_wide) <
                then_branch = fast () => (float[batch,8] a) { a = MatMul (sound, w) },
                else_branch = slow () => (float[batch,8] b) { b = MatMul (sound, v) }>
            next = Add (state, features)
            speech = Sigmoid (features) }""",
        wide=np.array(16000),
        w=(512, 8),
        v=(256, 8),
    )


@pytest.fixture
def detector(workspace):
    onnx.save(voice_detector(), workspace.path / "model.onnx")
    random = np.random.default_rng(0)
    for name in ("calibration", "evaluation"):
        shapes = {"sound": (24, 1, 512), "state": (24, 2, 1, 8)}
        workspace.evaluation = {n: random.normal(0, 0.1, s).astype("f") for n, s in shapes.items()}
        np.savez(workspace.path / f"{name}.npz", **workspace.evaluation)
    return workspace


def config(workspace, **keys):
    return workspace.config(**{"shapes": {"sound": [1, 512]}} | keys)


@pytest.mark.slow
def test_a_constant_takes_its_branch_and_leaves_the_bundles_inputs(detector):
    assert npucore.build(config(detector, constants=RATE), detector.out).exit_code == 0
    samples = rows_of(detector.evaluation)[:1]
    expected = run_onnx(voice_detector(), [samples[0] | {"sr": np.array(16000)}])
    with npucore.open_bundle(detector.out / "ort") as bundle:
        assert [spec.name for spec in bundle.inputs] == ["sound", "state"]
        assert sqnr(expected["speech"][0], bundle.run(samples[0])["speech"]) > 30


@pytest.mark.slow
def test_an_inner_tensor_may_be_the_output_and_an_input_that_it_does_not_need_goes(detector):
    report = npucore.compare(config(detector, constants=RATE, outputs=["features"]), detector.out)
    assert list(report.results[0].outputs) == ["features"]
    assert report.results[0].metrics["sqnr_db"] > 30
    assert any("No output depends on state" in note for note in report.notes)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"constants": {"srr": 1}}, "constants: .*srr.*sr"),
        ({"constants": {"sr": 0.5}}, "int64, which cannot hold 0.5"),
        ({"constants": {"sr": [1, 2]}}, r"has shape \[2\]"),
        ({"constants": RATE, "outputs": ["speach"]}, "outputs: .*speach.*speech"),
        ({"constants": RATE | {"sound": 0, "state": 0}}, "reads no input"),
    ],
)
def test_a_wrong_edit_is_named(keys, message, detector):
    with pytest.raises(npucore.InputError, match=message):
        npucore.check(config(detector, **keys))


def test_init_proposes_the_constant_and_shapes_that_run(detector):
    path = npucore.init(detector.path / "model.onnx", detector.path / "new.yaml").config
    proposed = yaml.safe_load(path.read_bytes())
    assert proposed["constants"] == RATE
    assert proposed["shapes"] == {"sound": [1, 512], "state": [2, 1, 8]}
    assert proposed["quantization"] == {"precision": "auto"}


def test_init_says_so_if_no_shape_runs(workspace):
    model = parse("(float[1,n] x) => (float[1,4] y) { y = MatMul (x, w) }", w=(333, 4))
    onnx.save(model, workspace.path / "odd.onnx")
    path = npucore.init(workspace.path / "odd.onnx", workspace.path / "new.yaml").config
    assert "No usual shape runs" in path.read_text(encoding="utf-8")


def test_init_leaves_out_attention_maps(workspace):
    model = parse("""(float[1,4,4] x) => (float[1,4,4] hidden, float[1,4,4] attention) {
        attention = Softmax (x) hidden = MatMul (attention, x) }""")
    onnx.save(model, workspace.path / "encoder.onnx")
    path = npucore.init(workspace.path / "encoder.onnx", workspace.path / "new.yaml").config
    assert yaml.safe_load(path.read_bytes())["outputs"] == ["hidden"]
