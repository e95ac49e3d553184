"""A model with state takes frames through the same steps as any other."""

import numpy as np
import onnx
import pytest
from PIL import Image

import npucore
from support.models import parse, run_onnx
from support.pictures import noise

ALPHABET = ["_", "a", "b", "c"]
MODEL = parse(
    """(float[1,3,4,4] x, float[1,4] h) => (float[1,4] y, float[1,4] next) {
        flat = Flatten (x) [mix] a = MatMul (flat, w) [last] y = Add (a, h) next = Tanh (y) }""",
    w=(48, 4),
)


@pytest.fixture
def config(tmp_path):
    onnx.save(MODEL, tmp_path / "model.onnx")
    for clip in range(6):
        (tmp_path / f"clips/{clip}").mkdir(parents=True)
        for step in range(11):
            Image.fromarray(noise(4, 4, 20 * clip + step)).save(
                tmp_path / f"clips/{clip}/{step}.png"
            )
    return {
        "model": tmp_path / "model.onnx",
        "state": {"h": "next"},
        "calibration": tmp_path / "clips",
        "preprocess": [{"normalize": {"mean": 128, "std": 64}}],
        "backends": [{"backend": "ort", "quantization": {"precision": "fp32"}}],
    }


def frames_and_outputs():
    frames, h, outputs = np.stack([noise(4, 4, step) for step in range(11)]), np.zeros((1, 4)), []
    for frame in frames:
        x = (np.float32(frame).transpose(2, 0, 1)[None] - 128) / 64
        step = run_onnx(MODEL, [{"x": x, "h": np.float32(h)}])
        outputs.append(step["y"][0])
        h = step["next"][0]
    return frames, np.stack(outputs)


def test_a_folder_an_array_and_single_steps_give_the_same(config, tmp_path):
    assert npucore.build(config | {"postprocess": [{"top_k": 2}]}, tmp_path / "out").exit_code == 0
    frames, outputs = frames_and_outputs()
    expected = -np.sort(-outputs)[..., :2]
    with npucore.open_bundle(tmp_path / "out/ort") as model:
        stepped = np.stack([model.step(frame)["scores"] for frame in frames])
        whole = [model.process(given)["scores"] for given in (frames, tmp_path / "clips/0")]
    for scores in (stepped, *whole):
        np.testing.assert_allclose(scores, expected, atol=1e-5)


def test_the_steps_of_a_sequence_decode_to_one_text(config, tmp_path):
    config |= {"postprocess": [{"ctc_decode": {"alphabet": ALPHABET}}]}
    (row,) = npucore.compare(config, tmp_path / "out").results
    assert row.metrics["character_agreement"] == 100
    best = frames_and_outputs()[1].argmax(-1).ravel()
    expected = "".join(ALPHABET[at] for at in best[np.diff(best, prepend=-1) != 0] if at)
    assert len(expected) > 2
    assert npucore.run(tmp_path / "out/ort", tmp_path / "clips/0").arrays["text"].item() == expected


@pytest.mark.slow
def test_state_inside_one_part_of_a_split_stays_in_integers(config, tmp_path, qualcomm):
    row = {"backend": "qnn", "boundaries": ["mix"], "quantization": {"precision": "w8a16"}}
    assert npucore.build(config | {"backends": [row]}, tmp_path / "out").exit_code == 0
    frames, outputs = frames_and_outputs()
    with npucore.open_bundle(tmp_path / "out/qnn") as model:
        assert model.execution.takes_integer_state
        np.testing.assert_allclose(model.process(frames)["y"], outputs, atol=0.05)
