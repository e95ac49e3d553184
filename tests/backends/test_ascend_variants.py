"""Variants as the gears of one .om, against strict stand-ins for CANN and a card."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest

import npucore
from npucore.host.bundles import read_bundle
from npucore.sdk import TensorSpec
from npucore_ascend.gears import can_be_gears
from npucore_ascend.merging import merge
from support.models import parse, run_onnx, sqnr
from support.variants import attention_by_hand, attention_config, line_config, prefill_then_decode


@pytest.mark.slow
def test_a_card_loads_one_om_and_sets_the_gear_of_each_call(stand_ins, tmp_path):
    stand_ins.cann("Ascend310P3")
    config = attention_config(tmp_path, "ascend", "fp16", verify=False)
    (row,) = npucore.compare(config, tmp_path / "out").results
    assert (row.error, row.executed_on) == (None, "device")
    assert row.metrics["sqnr_db"] > 50
    assert row.layers
    (call,) = stand_ins.calls("atc")
    assert call["input_shape"] == "x:1,-1,32;mask:1,-1,-1;past:1,4,32"
    assert call["dynamic_dims"] == "1,1,5;3,3,7"
    for process in stand_ins.calls("acl"):
        assert (process["counts"]["mdl.load_from_file"], process["leaked"]) == (1, [])
    tokens = np.random.default_rng(5).normal(size=(9, 32)).astype(np.float32)
    with npucore.open_bundle(tmp_path / "out/ascend", execute_on="emulator") as model:
        assert sqnr(attention_by_hand(tokens), prefill_then_decode(model, tokens, 5, 3)) > 50


@pytest.mark.slow
@pytest.mark.parametrize(("precision", "files", "least_db"), [("fp16", 1, 50), ("w8a8", 3, 25)])
def test_only_a_float_model_has_gears(precision, files, least_db, stand_ins, tmp_path):
    stand_ins.cann("Ascend310P3")
    config = line_config(tmp_path, "ascend", precision, verify=False)
    (row,) = npucore.compare(config, tmp_path / "out").results
    assert (row.error, row.executed_on) == (None, "device")
    assert row.metrics["sqnr_db"] > least_db
    assert len(read_bundle(tmp_path / "out/ascend").manifest.compiled.files) == files
    assert any("shares no weights" in warning for warning in row.warnings) == (files > 1)


def test_weights_in_blocks_are_refused(workspace):
    config = workspace.config("ascend", quantization={"precision": "w4a16", "block_size": 32})
    with pytest.raises(npucore.InputError, match="w4a16"):
        npucore.build(config, workspace.out)


def reshaping(source, result, **more):
    text = f"(float{source} x) => (float{result} y) {{ r = Reshape (x, s)  y = Add (r, b) }}"
    model = parse(text, **{"s": np.array(result), "b": np.float32(1)} | more)
    return onnx.shape_inference.infer_shapes(model)


@pytest.mark.parametrize("seed", range(20))
def test_a_merged_model_computes_what_each_variant_does(seed):
    random = np.random.default_rng(seed)
    sizes = np.where(random.random(3) < 0.6, random.integers(1, 5, (3, 3)), 2).tolist()
    order = random.permutation(3)
    models = [reshaping([*each, 6], [*np.array(each)[order].tolist(), 2, 3]) for each in sizes]
    merged = merge([ir.from_proto(model) for model in models])
    if merged is None:  # A Reshape can infer only one size.
        assert sum(len(set(column)) > 1 for column in zip(*sizes, strict=True)) > 1
        return
    for model, each in zip(models, sizes, strict=True):
        samples = [{"x": random.random((*each, 6), np.float32)}]
        expected = run_onnx(model, samples)["y"]
        np.testing.assert_array_equal(run_onnx(ir.to_proto(merged), samples)["y"], expected)


def test_variants_that_differ_in_more_than_sizes_are_not_merged():
    one = reshaping([2, 6], [12])
    for other in (reshaping([3, 6], [18], b=np.float32(2)), reshaping([3, 6], [2, 9])):
        assert merge([ir.from_proto(one), ir.from_proto(other)]) is None
    other = reshaping([3, 6], [18], b=np.nextafter(np.float32(1), np.float32(2)))
    assert merge([ir.from_proto(one), ir.from_proto(other)]) is not None
    other.graph.node[1].op_type = "Sub"
    assert merge([ir.from_proto(one), ir.from_proto(other)]) is None


def test_pyacl_takes_no_more_than_128_sizes():
    def inputs(count, rows):
        return [
            TensorSpec(name=f"x{n}", dtype="float32", shape=(1, 2, rows, 4)) for n in range(count)
        ]

    assert can_be_gears([inputs(32, 1), inputs(32, 2)])
    assert not can_be_gears([inputs(33, 1), inputs(33, 2)])
