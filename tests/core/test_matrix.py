"""Each combination of features works in every command, or `check` refuses it with a reason."""

import itertools

import numpy as np
import onnx
import pytest
from PIL import Image

import npucore
from support.exported import description_of, run_exported
from support.models import parse, run_onnx, sqnr
from support.pictures import noise
from support.tflite import require_litert
from support.workspace import require_qualcomm, rknn_python

STEPS, WIDTHS = 3, {"narrow": 8, "wide": 16}
ROW_KEYS = {
    "cuts": {"cuts": "mix"},
    "cpu_until": {"cpu_until": "stem"},
    "boundaries": {"boundaries": ["stem", "pool"]},
    "fallback": {"allow_cpu_fallback": True},
    "fused_ahead": {"fuse": ["normalize"]},
    "fused_behind": {"fuse": ["softmax"]},
}
REFUSALS = {
    ("variants", "fused_ahead"): "cannot be fused with variants, whose padding is added behind it",
}
FEATURES = ["variants", "state", *ROW_KEYS]
# The CPU provider refuses no node, so falling back is among the crowds, which run on HTP too.
PAIRS = [pair for pair in itertools.combinations(FEATURES, 2) if "fallback" not in pair]
CROWDS = [
    ("variants", "state", "cpu_until", "boundaries", "fallback"),
    ("cpu_until", "cuts", "fused_ahead", "fused_behind"),
    ("boundaries", "fallback", "fused_ahead", "fused_behind"),
    ("state", "fused_ahead", "fused_behind"),
]


def network(features):
    """No NPU shifts bits, so that node is there to fall back."""
    has_state, falls_back = "state" in features, "fallback" in features
    odd = """big = Greater (flat, low) bits = Cast <to = 2> (big)
        [odd] more = BitShift <direction = "LEFT"> (one, bits) two = Cast <to = 1> (more)
        z = Add (flat, two)"""
    looped = "sum = Gemm (z, w3) y = Add (sum, h) next = Tanh (y)"
    weights = {"w1": (8, 3, 3, 3), "w2": (16, 8, 3, 3), "w3": (16, 6)}
    weights |= {"low": np.float32(-9), "one": np.uint8(1)} if falls_back else {}
    return parse(
        f"""(float[1,3,8,W] x {", float[1,6] h" * has_state})
        => (float[1,6] y {", float[1,6] next" * has_state}) {{
            [stem] a = Conv <pads = [1,1,1,1]> (x, w1) b = Relu (a)
            [mix] c = Conv <pads = [1,1,1,1]> (b, w2) d = Tanh (c)
            [pool] e = GlobalAveragePool (d) flat = Flatten (e)
            {odd if falls_back else "z = Neg (flat)"}
            [head] {looped if has_state else "y = Gemm (z, w3)"} }}""",
        **weights,
    )


def write_samples(folder, features, count, seed):
    folder.mkdir()
    for at in range(count):
        width = [*WIDTHS.values()][at % 2] if "variants" in features else WIDTHS["narrow"]
        if "state" in features:
            (folder / str(at)).mkdir()
        for step in range(STEPS if "state" in features else 1):
            name = f"{at}/{step}" if "state" in features else at
            Image.fromarray(noise(8, width, (seed + at) * STEPS + step)).save(
                folder / f"{name}.png"
            )
    return folder


def config_with(features, backend, folder, **own):
    onnx.save(network(features), folder / "model.onnx")
    row = {"backend": backend, "quantization": {"precision": "w8a16"}} | own
    for keys in (ROW_KEYS[feature] for feature in features if feature in ROW_KEYS):
        row |= keys | (
            {"fuse": row["fuse"] + keys["fuse"]} if "fuse" in row and "fuse" in keys else {}
        )
    config = {
        "model": folder / "model.onnx",
        "calibration": write_samples(folder / "calibration", features, 24, 100),
        "evaluation": write_samples(folder / "evaluation", features, 4, 0),
        "backends": [row],
        "timing": {"warmup": 0, "runs": 2},
    }
    if "variants" in features:
        config["variants"] = {name: {"x": [1, 3, 8, width]} for name, width in WIDTHS.items()}
    else:
        config["shapes"] = {"x": [1, 3, 8, WIDTHS["narrow"]]}
    if "state" in features:
        config["state"] = {"h": "next"}
    config["preprocess"] = [{"normalize": {"std": 255}}]
    if "fused_ahead" in features and "variants" not in features:
        config["preprocess"].insert(0, {"frame_size": 8})
    if "fused_behind" in features:
        config["postprocess"] = ["softmax"]
    return config


def by_hand(features, file):
    """What the user's own model gives for one sample, without npucore."""
    model, has_state = network(features), "state" in features
    results, state = [], {"h": np.zeros((1, 6), np.float32)} if has_state else {}
    for frame in sorted(file.iterdir()) if has_state else [file]:
        x = np.float32(Image.open(frame)).transpose(2, 0, 1)[None] / 255
        outputs = run_onnx(model, [{"x": x, **state}])
        y, state = outputs["y"][0], {"h": outputs["next"][0]} if has_state else {}
        results.append(np.exp(y) / np.exp(y).sum() if "fused_behind" in features else y)
    return np.stack(results) if has_state else results[0]


def built_and_run(features, backend, folder, **own):
    config = config_with(features, backend, folder, **own)
    (checked,) = npucore.check(config).results
    assert checked.status == "ok", checked.error
    (row,) = npucore.compare(config, folder / "out").results
    assert (row.error, row.is_unfit) == (None, False)
    expected = np.stack(
        [by_hand(features, file) for file in sorted(config["evaluation"].iterdir())]
    )
    (actual,) = npucore.run(folder / "out" / backend, config["evaluation"]).arrays.values()
    assert sqnr(expected, actual) > 35
    is_split = bool({"cuts", "cpu_until", "boundaries", "fallback"} & set(features))
    assert (row.placement.parts > 1) == is_split
    assert ("odd" in row.placement.fallback) == ("fallback" in features)
    return config, row, actual


def cell(features):
    return pytest.param(features, id="+".join(features))


@pytest.mark.parametrize("features", list(map(cell, REFUSALS)))
def test_what_does_not_combine_is_refused_by_check(features, tmp_path):
    with pytest.raises(npucore.InputError, match=REFUSALS[features]):
        npucore.check(config_with(features, "ort", tmp_path))


@pytest.mark.slow
@pytest.mark.parametrize("features", [cell(pair) for pair in PAIRS if pair not in REFUSALS])
def test_each_pair_of_features_is_built_scored_and_run(features, tmp_path):
    built_and_run(features, "ort", tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("features", list(map(cell, CROWDS)))
def test_every_command_takes_many_features_at_once(features, tmp_path):
    features = [feature for feature in features if feature != "fallback"]
    config, row, actual = built_and_run(features, "ort", tmp_path)
    bundle = tmp_path / "out/ort"
    assert npucore.build(config, tmp_path / "out").results[0].fitness == row.fitness
    (diagnosed,) = npucore.diagnose(config, tmp_path / "out").results
    assert (diagnosed.fitness, bool(diagnosed.culprits)) == (row.fitness, True)
    assert npucore.tune(config, tmp_path / "tuned", budget=0).exit_code == 0
    assert npucore.bench(bundle, runs=2, warmup=0).latency.source == "measured"
    npucore.export(bundle, tmp_path / "app")
    if "fused_ahead" in features:
        pixels = np.asarray(Image.open(min(config["evaluation"].rglob("*.png"))))[None]
        (stage, *_) = description_of(tmp_path / "app")["builds"][0]["stages"]
        (exported,) = run_exported(tmp_path / "app", {stage["inputs"][0]["name"]: pixels}).values()
        np.testing.assert_array_equal(exported, actual[0, 0] if "state" in features else actual[0])


@pytest.mark.slow
@pytest.mark.parametrize("features", list(map(cell, CROWDS)))
def test_htp_takes_many_features_at_once(features, tmp_path):
    require_qualcomm()
    config, row, _ = built_and_run(features, "qnn", tmp_path)
    assert row.verified_on == "vendor_simulator"
    assert npucore.estimate(config).results[0].latency.source == "predicted"
    binaries = len(list((tmp_path / "out/qnn").rglob("*.bin")))
    assert binaries > 1 if "boundaries" in features else binaries == 1
    npucore.export(tmp_path / "out/qnn", tmp_path / "app")
    assert len(list((tmp_path / "app/model").rglob("*.bin"))) == binaries


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["litert", "ethosu", "rknn"])
def test_the_other_backends_take_shapes_state_and_parts_in_every_command(
    backend, tmp_path, monkeypatch
):
    require_litert("ethosu")
    own = {"quantization": {"precision": "fp16"}} if backend == "rknn" else {}
    if backend == "rknn":
        monkeypatch.setenv("NPUCORE_RKNN_PYTHON", str(rknn_python()))
    config, row, _ = built_and_run(("variants", "state", "boundaries"), backend, tmp_path, **own)
    (diagnosed,) = npucore.diagnose(config, tmp_path / "out").results
    assert (diagnosed.error, diagnosed.fitness) == (None, row.fitness)
    assert npucore.estimate(config).exit_code == 0
    assert npucore.export(tmp_path / "out" / backend, tmp_path / "app").vendor_runtime


@pytest.mark.slow
def test_litert_takes_fused_steps_and_the_npus_say_why_not(tmp_path):
    require_litert("ethosu")
    features = ("fused_ahead", "fused_behind")
    config, _, _ = built_and_run(features, "litert", tmp_path)
    for backend, reason in (("ethosu", "computes in float"), ("rknn", "stays on the host")):
        rows = [{"backend": backend, "fuse": ["normalize", "softmax"]}]
        with pytest.raises(npucore.InputError, match=reason):
            npucore.check(config | {"backends": rows})
