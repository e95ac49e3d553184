"""What `export` writes for state, variants and sound. tests/native/test_state.py runs it."""

import sys

import jsonschema
import numpy as np
import onnx
import pytest
import soundfile
from PIL import Image

import npucore
from npucore.exporting.description import RuntimeDescription
from support.exported import description_of, exported_from, run_exported
from support.pictures import noise
from support.stateful import CACHE_VARIANTS, caches_config, normal, recurrent_config
from support.variants import line_config, line_of


def only_build(app):
    description = description_of(app)
    jsonschema.validate(description, RuntimeDescription.model_json_schema(mode="serialization"))
    (build,) = description["builds"]
    on_disk = {path.relative_to(app / "model").as_posix() for path in app.glob("model/**/*.*")}
    assert on_disk == {"runtime.json", *build["files"]}
    return build


def parts_of(build):
    return [part for variant in build["variants"] for part in variant["stages"][0]["parts"]]


def test_state_is_held_as_integers_and_is_no_part_of_the_interface(tmp_path):
    (tmp_path / "sounds").mkdir()
    soundfile.write(tmp_path / "sounds/a.wav", normal(400) / 4, 8000)
    sound = {"audio": {"rate": 8000, "hop": 12}, "calibration": str(tmp_path / "sounds")}
    _, app = exported_from(recurrent_config(tmp_path) | sound, tmp_path)
    (stage,) = only_build(app)["stages"]
    assert [tensor["name"] for tensor in stage["inputs"] + stage["outputs"]] == ["x", "y"]
    (tie,) = stage["state"]
    assert [(end["name"], end["dtype"]) for end in tie.values()] == [
        ("h", "uint8"),
        ("next", "uint8"),
    ]
    assert len(stage["parts"]) == 1
    readme = (app / "README.md").read_text()
    assert all(words in readme for words in ("npucore_reset", "8000 Hz", "ends in 12 new values"))


@pytest.mark.slow
def test_variants_hold_their_weights_once(tmp_path):
    bundle, app = exported_from(line_config(tmp_path), tmp_path)
    build = only_build(app)
    assert build["files"]["weights.data"]["size"] == (bundle / "weights.data").stat().st_size
    assert len(build["files"]) == 4
    with npucore.open_bundle(bundle) as model:
        assert [variant["name"] for variant in build["variants"]] == list(model.variants)
        for name, (spec,) in model.variants.items():
            inputs = {"x": line_of(spec.shape[-1])}
            actual = run_exported(app, inputs, variant=name)["y"]
            np.testing.assert_array_equal(actual, model.run(inputs)["y"])
    with pytest.raises(npucore.InputError, match="--frame-size needs a model without variants"):
        npucore.export(bundle, app, frame_size=(8, 16))


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux shares weights")
def test_variants_load_one_shared_binary(tmp_path, qualcomm):
    bundle, app = exported_from(caches_config(tmp_path, "qnn"), tmp_path)
    build = only_build(app)
    (binary,) = (name for name in build["files"] if name.endswith(".bin"))
    assert (app / "model" / binary).read_bytes() == (bundle / binary).read_bytes()
    graphs = set()
    for name, part in zip(CACHE_VARIANTS, parts_of(build), strict=True):
        assert part["config"]["ep.share_ep_contexts"] == "1"
        assert part["provider"]["simulator_options"] is None
        ours = onnx.load(app / "model" / part["file"]).graph
        theirs = onnx.load(bundle / f"{name}.context.onnx").graph  # Qualcomm's provider wrote it.
        assert ours.node[0].name == theirs.node[0].name
        for side in ("input", "output"):
            types = [{v.name: v.type for v in getattr(graph, side)} for graph in (ours, theirs)]
            assert types[0] == types[1]
        graphs.add(ours.node[0].name)
    assert len(graphs) == 4

    # One graph of such a binary is loaded by itself, and leaves none behind for other sessions.
    row = {"backend": "qnn", "precompiled": str(bundle / binary)}
    _, app = exported_from(caches_config(tmp_path, row, rows=7), tmp_path / "alone")
    (part,) = only_build(app)["stages"][0]["parts"]
    assert "ep.share_ep_contexts" not in part["config"]
    assert "simulator crashes" in part["provider"]["simulator_obstacle"]


@pytest.mark.slow
def test_pictures_for_variants_are_left_to_the_application(tmp_path):
    (tmp_path / "pictures").mkdir()
    for width in (12, 30, 60):
        Image.fromarray(noise(8, width)).save(tmp_path / f"pictures/{width}.png")
    steps = [{"resize": {"height": 8}}, {"normalize": {"std": 255}}]
    keys = {"preprocess": steps, "calibration": str(tmp_path / "pictures"), "evaluation": None}
    _, app = exported_from(line_config(tmp_path, "ascend") | keys, tmp_path)
    assert list(description_of(app)["steps_left"]) == ["resize", "normalize"]
    assert len(parts_of(only_build(app))) == 3
    assert "Pixels start as RGB" in (app / "README.md").read_text()


@pytest.mark.slow
def test_variants_that_share_nothing_keep_their_own_files(tmp_path, qualcomm):
    npucore.build(line_config(tmp_path, "snpe"), tmp_path / "out")
    result = npucore.export(tmp_path / "out/snpe", tmp_path / "app")
    files = [part["file"] for part in parts_of(only_build(tmp_path / "app"))]
    assert files == [f"variant-{name}/model.dlc" for name in ("narrow", "middle", "wide")]
    assert "its own copy of the weights" in " ".join(result.warnings)
