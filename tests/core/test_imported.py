"""Encodings that someone else chose: AIMET's files, and QDQ models."""

import json

import numpy as np
import onnx
import pytest
from onnxruntime import quantization as peer

import npucore
from npucore.quant.affine import with_sign
from npucore.quant.aimet_reader import read_aimet
from support.models import parse, rows_of, run_onnx, sqnr

FORMATS = {
    "0.6.1": {
        "activation_encodings": {
            "x": [
                {
                    "bitwidth": 8,
                    "dtype": "int",
                    "is_symmetric": "False",
                    "scale": 0.5,
                    "offset": -10,
                }
            ],
            "h": [{"bitwidth": 16, "dtype": "float"}],
        },
        "param_encodings": {
            "w": [
                {"bitwidth": 8, "is_symmetric": "True", "min": -128 * s, "max": 127 * s}
                for s in (0.25, 2)
            ]
        },
    },
    "1.0.0": {
        "activation_encodings": [
            {
                "name": "x",
                "bw": 8,
                "dtype": "INT",
                "enc_type": "PER_TENSOR",
                "scale": [0.5],
                "offset": [-10.0],
            },
            {"name": "h", "bw": 16, "dtype": "FLOAT", "enc_type": "PER_TENSOR"},
        ],
        "param_encodings": [
            {
                "name": "w",
                "bw": 8,
                "dtype": "INT",
                "enc_type": "PER_CHANNEL",
                "is_sym": True,
                "scale": [0.25, 2],
                "offset": [-128, -128],
            }
        ],
    },
    "2.0.0": {
        "encodings": [
            {"name": "x", "output_dtype": "uint8", "y_scale": 0.5, "y_zero_point": 10},
            {"name": "w", "output_dtype": "int8", "y_scale": [0.25, 2], "axis": 0},
        ]
    },
}


@pytest.mark.parametrize("version", FORMATS)
def test_the_three_formats_mean_the_same(version, tmp_path):
    path = tmp_path / "model.encodings"
    path.write_text(json.dumps({"version": version, **FORMATS[version]}), encoding="utf-8-sig")
    imported = read_aimet(path)
    x, w = imported.encodings["x"], with_sign(imported.encodings["w"], signed=True)
    assert (x.scale, x.zero_point, w.scale, w.zero_point) == ((0.5,), (10,), (0.25, 2), (0, 0))
    assert imported.floats == ({} if version == "2.0.0" else {"h": "fp16"})


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"y_scale": 0}, "not a positive number"),
        ({"y_zero_point": 300}, "does not fit"),
        ({"block_size": 4}, "only a matrix can be in blocks"),
    ],
)
def test_a_bad_entry_is_named(entry, message, tmp_path):
    entries = [FORMATS["2.0.0"]["encodings"][0] | entry]
    (tmp_path / "e.json").write_text(json.dumps({"version": "2.0.0", "encodings": entries}))
    with pytest.raises(npucore.InputError, match=f'e.json: tensor "x".*{message}'):
        read_aimet(tmp_path / "e.json")


@pytest.mark.slow
def test_a_bundles_own_encodings_rebuild_it_without_data(workspace):
    recipe = {"overrides": {"/stem/Conv": "w4a16", "/head/Gemm": "fp16"}, "algorithms": []}
    npucore.build(workspace.config(quantization=recipe), workspace.path / "first")
    config = workspace.config(
        calibration=None, quantization={"encodings": "first/ort/encodings.json"}
    )
    (row,) = npucore.build(config, workspace.out).results
    assert (row.quantizer, row.precisions["w4a16"], row.precisions["fp16"]) == ("imported", 1, 1)
    samples = rows_of(workspace.evaluation)
    first, second = (
        run_onnx(workspace.path / out / "ort/model.onnx", samples) for out in ("first", "out")
    )
    np.testing.assert_array_equal(first["logits"], second["logits"])


def test_a_few_overrides_are_completed_by_calibration_and_strangers_are_named(workspace):
    def build(**activations):
        content = {"activation_encodings": activations, "param_encodings": {}}
        (workspace.path / "e.json").write_text(json.dumps(content))
        return npucore.build(
            workspace.config(quantization={"encodings": "e.json"}), workspace.out
        ).results[0]

    row = build(logits=[{"bitwidth": 16}], typo=[{"bitwidth": 16}])
    assert row.precisions == {"w8a8": 4, "w8a16": 1}
    assert "typo" in row.warnings[0]
    with pytest.raises(npucore.InputError, match="none of its tensors"):
        build(typo=[{"bitwidth": 16}])


@pytest.mark.parametrize(
    "settings",
    [
        {"per_channel": True, "activation_type": peer.QuantType.QUInt8},
        {"activation_type": peer.QuantType.QInt8, "extra_options": {"AddQDQPairToWeight": True}},
        {"nodes_to_exclude": ["/head/Gemm"], "activation_type": peer.QuantType.QUInt16},
    ],
)
def test_a_model_from_onnx_runtimes_quantizer_keeps_its_numbers(settings, workspace):
    samples = rows_of(workspace.evaluation)

    class Reader(peer.CalibrationDataReader):
        remaining = iter(samples)

        def get_next(self):
            return next(self.remaining, None)

    path = workspace.path / "model.onnx"
    # On Windows, onnx's C++ misreads a path that is not ASCII, so it gets the models themselves.
    peer.quantize_static(workspace.model, path, Reader(), **settings)
    (row,) = npucore.build(workspace.config(calibration=None), workspace.out).results
    assert row.quantizer == "imported"
    assert ("fp32" in row.precisions) == ("nodes_to_exclude" in settings)
    onnx.checker.check_model(onnx.load(workspace.out / "ort/model.onnx"))
    theirs, ours = run_onnx(path, samples), run_onnx(workspace.out / "ort/model.onnx", samples)
    assert sqnr(theirs["logits"], ours["logits"]) > 50


def test_blocks_that_one_target_cannot_run_fail_only_its_row(workspace):
    text = """(float[1,64] x) => (float[1,4] y) {
        w = DequantizeLinear <axis = 0, block_size = 32> (q, s) y = MatMul (x, w) }"""
    model = parse(text, opset=21, s=np.full((2, 4), 0.1, np.float32))
    integers = np.random.default_rng(0).integers(-7, 8, 256)
    model.graph.initializer.append(
        onnx.helper.make_tensor("q", onnx.TensorProto.INT4, (64, 4), integers)
    )
    rows = [
        {"backend": "ascend", "quantization": {"precision": "w8a8"}},
        {"backend": "ort", "quantization": {"precision": "w4a16"}},
    ]
    refused, other = npucore.build(workspace.use(model).config(*rows), workspace.out).results
    assert "which this target cannot use" in refused.error
    assert (refused.status, other.status) == ("failed", "ok")
