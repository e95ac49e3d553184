"""The SDK routes against strict stand-ins. With `-m hardware`, one test meets the real SDK."""

import json
import os
import subprocess
import sys

import numpy as np
import onnx
import pytest

import npucore
from npucore.sdk import Recipe, Row
from npucore_qnn import QnnBackend
from npucore_qualcomm import QualcommOptions, write_htp_config
from npucore_qualcomm.sdk.systems import X86_LINUX
from support.models import awkward_model, parse, samples_for

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the stand-ins are Linux scripts")


def row(backend, name=None, quantization=None, **options):
    return {"backend": backend, "name": name, "quantization": quantization, "options": options}


def compared(workspace, *rows, **keys):
    results = npucore.compare(workspace.config(*rows, **keys), workspace.out).results
    assert [result.error for result in results] == [None] * len(results)
    return results


@pytest.mark.parametrize(
    ("version", "backend", "toolchain"),
    [
        ("2.13.0", "qnn", "auto"),
        ("2.25.0", "qnn", "classic"),
        pytest.param("2.25.0", "qnn", "qairt", marks=pytest.mark.slow),
        ("2.60.0", "qnn", "auto"),
        ("2.13.0", "snpe", "auto"),
        ("2.25.0", "snpe", "auto"),
        *(
            pytest.param(None, *route, marks=pytest.mark.hardware)
            for route in [("qnn", "classic"), ("qnn", "sdk"), ("snpe", "sdk")]
        ),
    ],
)
def test_names_and_layouts_come_back_as_the_users(version, backend, toolchain, workspace, request):
    if version is not None:
        (stand_ins := request.getfixturevalue("stand_ins")).sdk(version)
    workspace.use(awkward_model())
    (result,) = compared(
        workspace,
        row(backend, toolchain=toolchain) | {"samples": 3, "execute_on": "vendor_simulator"},
    )
    assert min(output.sqnr_db for output in result.outputs.values()) > 28
    assert (result.processor, result.latency.source, result.estimate) == ("npu", "predicted", None)
    assert "qnn-net-run of SDK" in result.executor
    assert any("not libSNPE" in warning for warning in result.warnings) == (backend == "snpe")
    if version is not None:
        tools = ("qnn-onnx-converter", "qairt-quantizer", "snpe-dlc-quant")
        (call,) = (
            call for tool in tools for call in stand_ins.calls(tool) if "calibration" in call
        )
        first = samples_for(workspace.model, 48)["/side"][0]
        np.testing.assert_array_equal(np.float32(call["calibration"][0]["/side"]), first)


@pytest.mark.parametrize("backend", ["qnn", "snpe"])
@pytest.mark.slow
def test_our_plan_goes_in_as_overrides(backend, workspace, stand_ins):
    stand_ins.sdk("2.25.0")
    config = workspace.config(
        row(backend, None, {"precision": "w8a16"}, vtcm_mb=4, optimization_level=3)
    )
    assert npucore.build(config, workspace.out).exit_code == 0
    logits = npucore.run(workspace.out / backend, workspace.path / "evaluation.npz").arrays[
        "logits"
    ]
    (grid,) = json.loads((workspace.out / backend / "encodings.json").read_text())[
        "activation_encodings"
    ]["logits"]
    np.testing.assert_allclose(logits / grid["scale"], np.rint(logits / grid["scale"]), atol=0.02)
    assert grid["bitwidth"] == 16
    if backend == "qnn":
        (graph,) = stand_ins.calls("qnn-context-binary-generator")[0]["htp"]["graphs"]
        assert (graph["vtcm_mb"], graph["O"]) == (4, 3)


@pytest.mark.parametrize(
    ("version", "backend", "recipe", "tool", "flags"),
    [
        (
            "2.13.0",
            "qnn",
            {"method": "Adjusted", "algorithms": ["cle", "bc"]},
            "qnn-onnx-converter",
            "--param_quantizer adjusted --algorithms cle bc",
        ),
        (
            "2.60.0",
            "qnn",
            {"method": "enhanced"},
            "qnn-onnx-converter",
            "--param_quantizer enhanced --act_quantizer enhanced",
        ),
        (
            "2.60.0",
            "qnn",
            {"method": "symmetric", "algorithms": ["cle"]},
            "qairt-quantizer",
            "--param_quantizer_schema symmetric --apply_algorithms cle",
        ),
        (
            "2.13.0",
            "snpe",
            {"method": "enhanced", "algorithms": ["cle"]},
            "snpe-dlc-quant",
            "--use_enhanced_quantizer --optimizations cle",
        ),
    ],
)
@pytest.mark.slow
def test_the_vendors_quantizer_gets_the_flags_that_its_help_lists(
    version, backend, recipe, tool, flags, workspace, stand_ins
):
    stand_ins.sdk(version)
    config = workspace.config(row(backend, None, {"quantizer": "vendor", **recipe}))
    (result,) = npucore.build(config, workspace.out).results
    assert (result.error, result.quantizer) == (None, "vendor")
    call = stand_ins.calls(tool)[-1]
    assert flags in " ".join(call["arguments"])
    assert len(call["calibration"]) == 48
    assert not call.get("quantization_overrides")
    with pytest.raises(npucore.UnavailableError, match="only the vendor's file has them"):
        npucore.run(
            workspace.out / backend, workspace.path / "evaluation.npz", execute_on="emulator"
        )


@pytest.mark.parametrize(
    ("version", "backend", "toolchain"),
    [("2.13.0", "qnn", "classic"), ("2.60.0", "qnn", "qairt"), ("2.25.0", "snpe", "sdk")],
)
@pytest.mark.slow
def test_the_vendors_quantizer_gives_the_accuracy_of_the_bits_asked_for(
    version, backend, toolchain, workspace, stand_ins
):
    stand_ins.sdk(version)
    # One channel is far larger than the other, so a shared weight scale ruins the small one.
    weight = np.float32([[100, 30], [0.9, 0.37]]).reshape(2, 2, 1, 1)
    text = """(float[1,2,8,8] x) => (float[1,1,8,8] small) {
        both = Conv (x, w)  large, small = Split <axis = 1> (both) }"""
    workspace.use(parse(text, w=weight))
    recipes = {
        "w8a16": {"precision": "w8a16"},
        "w8a8": {"precision": "w8a8"},
        "w4a16": {"precision": "w4a16"},
        "shared-scale": {"precision": "w8a16", "per_channel": False},
    }
    rows = [
        row(backend, name, recipe | {"quantizer": "vendor"}, toolchain=toolchain) | {"samples": 4}
        for name, recipe in recipes.items()
    ]
    sqnr_db = {result.name: result.metrics["sqnr_db"] for result in compared(workspace, *rows)}
    assert sqnr_db["w8a16"] > 55
    assert 35 < sqnr_db["w8a8"] < 48
    assert 25 < sqnr_db["w4a16"] < 45
    assert sqnr_db["shared-scale"] < 15


@pytest.mark.parametrize("backend", ["qnn", "snpe"])
@pytest.mark.parametrize("toolchain", ["wheel", "sdk", "script"])
def test_no_route_puts_a_float_node_on_a_chip_without_float(
    backend, toolchain, workspace, stand_ins, request
):
    if toolchain == "wheel":
        request.getfixturevalue("qualcomm")
    stand_ins.sdk("2.25.0")
    # Only real ranges show that this Exp overflows every integer encoding.
    text = "(float[1,16] x) => (float[1,16] y) { m = MatMul (x, w) [grow] y = Exp (m) }"
    workspace.use(parse(text, w=np.eye(16, dtype=np.float32) * 30))
    config = workspace.config(row(backend, toolchain=toolchain) | {"target": "sm7325"})
    report = npucore.build(config, workspace.out)
    assert report.exit_code != 0
    assert "sm7325 has no float arithmetic" in report.results[0].error
    assert "grow" in report.results[0].error


@pytest.mark.slow
def test_what_an_sdk_has_dropped_is_refused_and_not_ignored(workspace, stand_ins):
    stand_ins.sdk("2.25.0")
    rows = [
        row("snpe", None, {"quantizer": "vendor", "algorithms": ["bc"]}),
        row("qnn", None, {"quantizer": "vendor", "method": "enhanced"}, toolchain="qairt"),
    ]
    snpe, qnn = npucore.build(workspace.config(*rows), workspace.out).results
    assert "no longer has bias correction" in snpe.error
    assert "has no method enhanced" in qnn.error


@pytest.mark.slow
def test_the_other_libraries_say_what_ran_them(workspace, stand_ins):
    stand_ins.sdk("2.25.0")
    rows = [
        row("qnn", "cpu", {"precision": "fp32"}, runtime="cpu", toolchain="classic"),
        row("snpe", "snpe-cpu", {"precision": "fp32"}, runtime="cpu"),
        row("qnn", "gpu", {"precision": "fp16"}, runtime="gpu"),
        row("qnn", "dsp") | {"target": "sm8250"},
    ]
    results = compared(workspace, *(each | {"samples": 2} for each in rows))
    assert {result.executed_on for result in results} == {"emulator"}
    ran_a_few = ["vendor_simulator" if result.simulator else "emulator" for result in results]
    assert list(zip(ran_a_few, (result.processor for result in results), strict=True)) == [
        ("vendor_simulator", "cpu"),
        ("vendor_simulator", "cpu"),
        ("emulator", "gpu"),
        ("emulator", "dsp"),
    ]
    assert "emulator stood in" in results[3].warnings[-1]


@pytest.mark.slow
def test_the_835_needs_snpe_1(workspace, stand_ins):
    config = workspace.config({"backend": "snpe", "target": "msm8998"})
    assert "only SNPE 1 supports" in npucore.check(config).results[0].error
    stand_ins.sdk("1.68.0")
    (result,) = npucore.compare(config, workspace.out).results
    assert result.executed_on == "emulator"
    assert result.metrics["sqnr_db"] > 25
    assert stand_ins.calls("snpe-dlc-quantize")[0]["override_params"]


def test_a_named_toolchain_is_never_replaced(workspace, monkeypatch):
    (result,) = npucore.check(workspace.config(row("qnn", toolchain="sdk"))).results
    assert result.status == "unavailable"
    assert "QNN_SDK_ROOT" in result.error
    monkeypatch.setenv("QNN_SDK_ROOT", str(workspace.path))
    assert "holds no SDK" in npucore.check(workspace.config("qnn")).results[0].error


def test_samples_are_written_only_when_an_sdk_builds(stand_ins):
    phone = Row(backend="qnn", target="sm8650", options=QualcommOptions(), recipe=Recipe())
    assert not QnnBackend().rules(phone).wants_samples
    stand_ins.sdk("2.25.0")
    assert QnnBackend().rules(phone).wants_samples


@pytest.mark.slow
def test_an_sdk_with_its_own_python(workspace, stand_ins):
    broken = workspace.path.parent / "python3.10"
    broken.write_text("#!/bin/sh\necho \"ModuleNotFoundError: No module named 'qti'\"; exit 1\n")
    broken.chmod(0o755)
    stand_ins.sdk("2.25.0", python=broken)
    rows = [row("qnn", "wrong"), row("qnn", "right", sdk_python=sys.executable)]
    wrong, right = npucore.check(workspace.config(*rows)).results
    assert "Set options.sdk_python" in wrong.error
    assert right.status == "ok"


@pytest.mark.slow
def test_the_converters_refusal_names_the_node(workspace, stand_ins):
    stand_ins.sdk("2.25.0")
    workspace.use(parse("(float[2,9,9] x) => (float[2] y) { [odd] y = Det (x) }"))
    assert (
        '"odd" (Det): The converter has no translation'
        in npucore.check(workspace.config("qnn")).results[0].error
    )


@pytest.mark.parametrize("dilation", [1, 2])
def test_a_real_conversion_settles_the_dry_runs_doubts(dilation, workspace, stand_ins):
    stand_ins.sdk("2.25.0")
    text = f"""(float[1,2,8,8] x) => (float[] y) {{ [relu] a = Relu (x)
        [pool] y = MaxPool <kernel_shape = [2,2], dilations = [{dilation},{dilation}]> (a) }}"""
    config = workspace.use(parse(text)).config(
        row("qnn", None, {"precision": "fp32"}, runtime="cpu")
    )
    (result,) = npucore.check(config).results
    assert (result.status, result.warnings, result.verdicts[0].source) == ("ok", (), "npucore")
    if dilation == 1:
        assert not result.rewrites
        assert "dilations: unsupported in Converter" in result.verdicts[1].reason
    else:
        assert result.rewrites[0].reason == "The converter says: dilations are not supported"


@pytest.mark.slow
def test_htp_still_judges_when_an_sdk_builds(workspace, stand_ins, qualcomm):
    stand_ins.sdk("2.25.0")
    model = parse(
        """(float[1,4,8,8] x) => (float[1,4,8,8] y, float[1,2,2,8,2,4] z) {
            [conv] a = Conv (x, w)  [erf] y = Erf (a)  [deep] z = Reshape (a, shape) }""",
        w=(4, 4, 1, 1),
        shape=np.array([1, 2, 2, 8, 2, 4]),
    )
    (result,) = npucore.check(workspace.use(model).config("qnn")).results
    # Only ONNX Runtime's provider lacks Erf, which says nothing about the SDK.
    assert {verdict.node: verdict.status for verdict in result.verdicts} == {
        "conv": "supported",
        "erf": "unknown",
        "deep": "unsupported",
    }


@pytest.mark.slow
def test_the_quantizer_is_not_told_to_replace_our_weights(workspace, stand_ins):
    stand_ins.sdk("2.25.0")
    text = "(float[1,8,4,4] x) => (float[1,8,4,4] y) { [conv] y = Conv (x, w) }"
    recipe = {"precision": "w4a16", "overrides": {"conv": "w8a16"}}
    workspace.use(parse(text, w=(8, 8, 1, 1)))
    (result,) = compared(workspace, row("qnn", None, recipe) | {"samples": 2}, verify=False)
    assert result.metrics["sqnr_db"] > 40


@pytest.mark.slow
def test_a_dlc_quantizer_never_chooses_the_ranges_of_a_batch(workspace, stand_ins):
    stand_ins.sdk("2.25.0")
    workspace.use(parse("(float[4,8] x) => (float[4,8] y) { y = MatMul (x, w) }", w=(8, 8)))
    rows = [row("qnn", "theirs", {"quantizer": "vendor"}), row("qnn", "ours")]
    theirs, ours = npucore.build(workspace.config(*rows, verify=False), workspace.out).results
    assert "this model's is 4. Use a batch of 1, toolchain: classic" in theirs.error
    assert ours.error is None
    assert "made for a batch of 1" in ours.warnings[0]


@pytest.mark.slow
def test_aip_needs_snpe_1(workspace, stand_ins):
    root = stand_ins.sdk("2.25.0")
    rows = [row("snpe", kind, runtime="aip", toolchain=kind) for kind in ("sdk", "script")]
    config = workspace.config(*(each | {"target": "sm8250"} for each in rows))
    assert "an SNPE 1 SDK" in npucore.build(config, workspace.out).results[0].error
    done = subprocess.run(
        ["sh", workspace.out / "script" / "sdk" / "build.sh"],
        env=os.environ | {"PATH": f"{root}/bin/x86_64-linux-clang:{os.environ['PATH']}"},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (1, "This needs an SNPE 1 SDK.\n")


@pytest.mark.parametrize(("version", "number"), [("", 35), ("2.25.0", 35), ("2.60.0", 93)])
def test_an_older_sdk_gets_the_number_that_it_knows(version, number, tmp_path):
    board = Row(backend="qnn", target="qcs6490", options=QualcommOptions(), recipe=Recipe())
    write_htp_config(board, ["model"], version, tmp_path, X86_LINUX)
    (device,) = json.loads((tmp_path / "htp_config.json").read_text())["devices"]
    assert device["soc_model"] == number


@pytest.mark.parametrize("backend", ["qnn", "snpe"])
@pytest.mark.slow
def test_a_users_own_operator_passes_through_whole(backend, workspace, stand_ins):
    stand_ins.sdk("2.25.0")
    function = onnx.parser.parse_function(
        """<domain: "acme", opset_import: ["" : 17]>
        Swirl (a) => (b) { s = Sigmoid (a) b = Mul (a, s) }"""
    )
    model = parse(
        "(float[1,4,5,5] x) => (float[1,4,5,5] y) { c = Conv (x, w) y = acme.Swirl (c) }",
        w=(4, 4, 1, 1),
    )
    model.opset_import.append(onnx.helper.make_opsetid("acme", 1))
    model.functions.append(function)
    (library := workspace.use(model).path.parent / "libSwirl.so").write_bytes(
        function.SerializeToString()
    )
    (workspace.path / "swirl.xml").write_text(str(library))
    package = {
        "config": "swirl.xml",
        "operators": ["Swirl"],
        "interface": "Provider",
        "host_library": str(library),
        "converter_library": "swirl.xml",
    }
    if backend == "qnn":
        _, result = compared(
            workspace,
            "ort",
            row(backend, op_packages=[package]),
            quantization={"precision": "w8a16"},
        )
    else:
        (result,) = compared(
            workspace,
            row(backend, None, {"precision": "fp32"}, runtime="cpu", op_packages=[package]),
        )
    assert result.metrics["sqnr_db"] > 40
    if backend == "qnn":
        conversion = stand_ins.calls("qairt-converter")[-1]
        assert conversion["converter_op_package_lib"] == str(workspace.path / "swirl.xml")
    assert result.placement.accelerator_nodes + result.placement.cpu_nodes == 2

    del model.functions[:]
    onnx.save(model, workspace.path / "model.onnx")
    config = workspace.config(row(backend, None, {"quantizer": "vendor"}, op_packages=[package]))
    assert npucore.build(config, workspace.out).exit_code == 0
    with pytest.raises(npucore.InputError, match="Define each as an ONNX function"):
        npucore.compare(config, workspace.out)


@pytest.mark.parametrize(("backend", "product"), [("qnn", "context.bin"), ("snpe", "model.dlc")])
@pytest.mark.slow
def test_without_an_sdk_a_script_finishes_the_bundle_elsewhere(
    backend, product, workspace, stand_ins, tmp_path
):
    stand_ins.host("pc")  # What Windows writes must work on Linux.
    (result,) = compared(workspace.use(awkward_model()), row(backend, toolchain="script"))
    assert (result.executed_on, result.artifact_bytes) == ("emulator", None)
    assert "sdk/build.sh" in result.warnings[0]
    bundle = (workspace.out / backend).rename(tmp_path / "elsewhere")
    assert not [*bundle.rglob("*.bin"), *bundle.rglob("*.dlc")]

    root = stand_ins.sdk("2.25.0")
    paths = {
        "PATH": f"{root}/bin/x86_64-linux-clang:{os.environ['PATH']}",
        "LD_LIBRARY_PATH": f"{root}/lib/x86_64-linux-clang",
    }
    subprocess.run(["sh", bundle / "sdk" / "build.sh"], env=os.environ | paths, check=True)
    made = json.loads((bundle / "sdk" / product).read_text())
    assert made["arch"] == 75
    assert made["is_quantized"]
