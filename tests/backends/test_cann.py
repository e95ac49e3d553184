"""Ascend with CANN and a card, against strict stand-ins."""

import importlib
import os
import subprocess
import sys

import numpy as np
import onnx
import pytest
from PIL import Image

import npucore
from npucore_ascend import card
from npucore_ascend.bundle_files import CompiledDetails
from support.models import parse, sqnr
from support.pictures import PIPELINE, noise, square_detector, write_squares

CARD = "Ascend310P3"
HALF = {"precision": "fp16"}


@pytest.mark.slow
def test_a_card_is_measured_profiled_and_left_clean(workspace, stand_ins):
    stand_ins.cann(CARD)
    emulated = {"backend": "ascend", "name": "emulated", "execute_on": "emulator"}
    on_card, emulated = npucore.compare(workspace.config("ascend", emulated), workspace.out).results
    assert (on_card.executed_on, on_card.latency.source) == ("device", "measured")
    assert on_card.metrics["sqnr_db"] == pytest.approx(emulated.metrics["sqnr_db"], abs=0.1)
    assert on_card.versions["CANN"] == "8.1.RC1"
    times = {layer.node: (layer.value, layer.on_cpu) for layer in on_card.layers}
    assert times == {"/stem/Conv": (10, False), "/pool": (50, True)}
    assert "AI CPU, not on the AI Core: /pool" in " ".join(on_card.warnings)
    processes = stand_ins.calls("acl")
    assert [process["leaked"] for process in processes] == [[]] * 4  # Verify both, run, profile.
    assert {process["counts"]["rt.malloc"] for process in processes} == {2}
    assert npucore.inspect(workspace.out / "ascend/model.om").target == CARD


@pytest.mark.slow
def test_the_script_makes_the_om_elsewhere_and_it_is_adopted(workspace, stand_ins):
    row = {"backend": "ascend", "options": {"toolchain": "script", "tune": True}}
    npucore.build(workspace.config(row), workspace.out)
    root = stand_ins.cann(CARD)
    ready = os.environ | {"PATH": f"{root / 'bin'}:{os.environ['PATH']}", "STAND_IN_SOURCED": "8.1"}
    subprocess.run([workspace.out / "ascend/build.sh"], env=ready, check=True)
    assert [call["job_type"] for call in stand_ins.calls("aoe")] == ["1", "2"]
    om = next(workspace.out.glob("ascend/*.om"))
    config = workspace.config({"backend": "ascend", "precompiled": str(om)})
    (row,) = npucore.compare(config, workspace.path / "adopted").results
    assert row.executed_on == "device"
    assert row.metrics["sqnr_db"] > 30


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", [{"batch_gears": [1, 4]}, {"image_gears": [[8, 8], [16, 12]], "tune": True}]
)
def test_gears_run_at_the_models_own_size(options, workspace, stand_ins):
    stand_ins.cann(CARD)
    text = """(float[1,3,8,8] "in:0") => (float[1,4] y) {
        c = Conv ("in:0", w) p = GlobalAveragePool (c) y = Reshape (p, shape) }"""
    workspace.use(parse(text, w=(4, 3, 3, 3), shape=np.array([1, 4])))
    row = {"backend": "ascend", "options": options, "quantization": HALF}
    (result,) = npucore.compare(workspace.config(row), workspace.out).results
    assert result.executed_on == "device"
    assert result.metrics["sqnr_db"] > 50
    assert "-1" in stand_ins.calls("atc")[0]["input_shape"]


@pytest.mark.slow
def test_aipp_and_nms_reach_atc_and_find_the_hosts_boxes(workspace, stand_ins):
    stand_ins.cann(CARD)
    workspace.use(square_detector())
    row = {"backend": "ascend", "fuse": ["normalize", "postprocess"], "quantization": HALF}
    config = workspace.config(row, **PIPELINE, **write_squares(workspace.path))
    (row,) = npucore.compare(config, workspace.out).results
    assert (row.executed_on, row.metrics["map"], row.unfused.metrics["map"]) == ("device", 100, 100)
    assert stand_ins.calls("atc")[0]["insert_op_conf"] == "aipp.cfg"
    deploy = onnx.load(workspace.out / "ascend/deploy.onnx")
    assert deploy.graph.node[-1].op_type == "BatchMultiClassNMS"


@pytest.mark.slow
def test_a_users_operator_goes_through_and_atcs_code_is_explained(
    workspace, stand_ins, monkeypatch
):
    stand_ins.cann()
    model = parse("(float[1,4] x) => (float[1,4] y) { [own] y = acme.Twice (x) }")
    model.opset_import.append(onnx.helper.make_opsetid("acme", 1))
    function = '<domain: "acme", opset_import: ["" : 17]> Twice (a) => (b) { b = Add (a, a) }'
    model.functions.append(onnx.parser.parse_function(function))
    row = {"backend": "ascend", "options": {"custom_ops": ["Twice"]}, "quantization": HALF}
    config = workspace.use(model).config(row)
    (refused,) = npucore.build(config, workspace.out).results
    assert "E19010" in refused.error
    assert "register your own" in refused.error
    monkeypatch.setenv("STAND_IN_CUSTOM_OPS", "Twice")
    npucore.build(config, workspace.out)
    result = npucore.run(workspace.out / "ascend", workspace.path / "evaluation.npz")
    assert sqnr(2 * workspace.evaluation["x"], result.arrays["y"]) > 60


@pytest.mark.slow
def test_another_card_never_stands_in_silently(workspace, stand_ins):
    stand_ins.cann("Ascend910B1")
    named = {"backend": "ascend", "name": "named", "execute_on": "device"}
    free, named = npucore.compare(workspace.config("ascend", named), workspace.out).results
    assert (free.executed_on, named.status) == ("emulator", "unavailable")
    assert "the card is Ascend910B1" in " ".join(free.warnings)
    assert "the card is Ascend910B1" in named.error


@pytest.mark.slow
def test_everything_is_freed_whichever_call_fails(workspace, stand_ins, monkeypatch):
    stand_ins.cann(CARD)
    npucore.build(workspace.config("ascend"), workspace.out)
    found = npucore.inspect(workspace.out / "ascend")
    acl = importlib.import_module("acl")
    monkeypatch.delitem(sys.modules, "acl")
    monkeypatch.setattr(card, "_acl", lambda: acl)

    def use():
        acl.counts.clear()
        acl.init()
        om = workspace.out / "ascend/model.om"
        model = card.CardModel(om, 0, CompiledDetails(), found.inputs, found.outputs)
        try:
            model.execute([workspace.evaluation["image"][0]])
        finally:
            model.close()

    use()
    calls = [f"{n}:{at + 1}" for n, count in acl.counts.items() for at in range(count) if "." in n]
    calls.remove("rt.set_context:2")  # That one is part of closing, which goes on regardless.
    assert len(calls) > 15
    for call in calls:
        monkeypatch.setenv("STAND_IN_ACL_FAULT", call)
        with pytest.raises(npucore.BackendError, match="gave error"):
            use()
        assert acl.live == {}, call


@pytest.mark.slow
def test_two_models_close_in_any_order_and_another_type_is_refused(
    workspace, stand_ins, monkeypatch
):
    stand_ins.cann(CARD)
    npucore.build(workspace.config("ascend", verify=False), workspace.out)
    found = npucore.inspect(workspace.out / "ascend")
    acl = importlib.import_module("acl")
    monkeypatch.delitem(sys.modules, "acl")
    monkeypatch.setattr(card, "_acl", lambda: acl)
    acl.init()

    def load(outputs):
        om = workspace.out / "ascend/model.om"
        return card.CardModel(om, 0, CompiledDetails(), found.inputs, outputs)

    for model in [load(found.outputs), load(found.outputs)]:
        model.close()
    with pytest.raises(npucore.BackendError, match='has float32 for "logits"'):
        load([found.outputs[0].model_copy(update={"dtype": "int32"})])
    assert acl.live == {}


@pytest.mark.slow
@pytest.mark.parametrize(("release", "is_fused"), [("8.1.RC1", False), ("8.5.0", True)])
def test_the_widest_padding_follows_the_installed_cann(release, is_fused, workspace, stand_ins):
    stand_ins.cann(release=release)
    workspace.use(parse("(float[1,3,4,1084] x) => (float[1,3,4,1084] y) { y = Relu (x) }"))
    steps = [{"frame_size": [2, 1082]}, {"pad": 1}]
    row = {"backend": "ascend", "target": "Ascend310B1", "fuse": "auto", "quantization": HALF}
    (workspace.path / "images").mkdir()
    Image.fromarray(noise(2, 1082)).save(workspace.path / "images/0.png")
    data = {"calibration": "images", "evaluation": "images", "verify": False}
    config = workspace.config(row, preprocess=steps, **data)
    assert not npucore.build(config, workspace.out).results[0].error
    assert ("insert_op_conf" in stand_ins.calls("atc")[0]) == is_fused


@pytest.mark.hardware
@pytest.mark.parametrize("precision", ["w8a8", "fp16"])
def test_a_real_card_agrees_with_the_emulator(precision, workspace):
    row = {"backend": "ascend", "target": card.card_name(), "options": {"toolchain": "cann"}}
    rows = [row | {"name": place, "execute_on": place} for place in ("device", "emulator")]
    config = workspace.config(*rows, quantization={"precision": precision})
    on_card, emulated = npucore.compare(config, workspace.out).results
    assert on_card.metrics["sqnr_db"] == pytest.approx(emulated.metrics["sqnr_db"], abs=6)
    assert on_card.layers
