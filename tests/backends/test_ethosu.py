"""The `ethosu` backend, held to the real Vela."""

import csv
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

import npucore
from support.models import detector_head, parse, sqnr
from support.tflite import operators_in, require_litert
from support.workspace import skip_unless

W8A8 = {"precision": "w8a8"}
WIDE = """(float[1,8,48,48] x) => (float[1,8,48,48] y) {
    [first] a = Conv <pads = [1,1,1,1]> (x, w1) b = Relu (a)
    [second] c = Conv <pads = [1,1,1,1]> (b, w2) d = Relu (c) [last] y = Conv (d, w3) }"""


@pytest.fixture(autouse=True)
def _vela():
    require_litert("ethosu")


def wide():
    return parse(WIDE, w1=(64, 8, 3, 3), w2=(64, 64, 3, 3), w3=(8, 64, 1, 1))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("target", "system", "mode"),
    [
        ("ethos-u55-128", "Ethos_U55_Deep_Embedded", "Sram_Only"),
        ("ethos-u65-256", "Ethos_U65_Mid_End", "Shared_Sram"),
        ("ethos-u85-512", "Ethos_U85_SYS_DRAM_High", "Dedicated_Sram_256KB"),
    ],
)
def test_the_figures_are_those_that_vela_gives_by_itself(target, system, mode, workspace):
    options = {"system_config": system, "memory_mode": mode}
    entry = {"backend": "ethosu", "target": target, "options": options}
    config = workspace.use(detector_head()).config(entry, quantization=W8A8)
    (row,) = npucore.compare(config, workspace.out).results
    bundle, own = workspace.out / "ethosu", workspace.path / "own"
    flags = ["--accelerator-config", target, "--config", "Arm/vela.ini", "--output-dir", own]
    flags += ["--system-config", system, "--memory-mode", mode]
    subprocess.run(
        [sys.executable, "-m", "ethosu.vela", bundle / "model.tflite", *flags], check=True
    )
    (summary,) = csv.DictReader(next(own.glob("*summary*")).read_text().splitlines())

    assert (bundle / "model_vela.tflite").read_bytes() == (own / "model_vela.tflite").read_bytes()
    assert operators_in(bundle / "model_vela.tflite") == ["ethos-u"]
    assert row.costs["cycles"] == int(summary["cycles_total"])
    assert row.costs["peak_sram_bytes"] == 1024 * float(summary["sram_memory_used"])
    assert row.latency.p50_ms == pytest.approx(1e3 * float(summary["inference_time"]))
    assert (row.latency.source, row.latency.estimated_for) == ("vendor_estimate", target)
    assert sum(layer["cycles"] for layer in row.layer_costs.values()) == row.costs["cycles"]
    assert row.layer_costs["down"]["flash_bytes"] > row.layer_costs["stem"]["flash_bytes"] > 0
    assert row.executed_on == row.verified_on == "reference_kernels"
    assert "reference kernels" in row.executor
    assert row.metrics["sqnr_db"] > 25


@pytest.mark.slow
def test_the_terminal_and_the_page_show_the_costs(workspace):
    workspace.config("ethosu", quantization=W8A8)
    printed = workspace.cli("compare", "config.yaml", "--out", "out").stdout
    page = (workspace.out / "report.html").read_text()
    for text in ("Cycles", "Peak SRAM", "Flash"):
        assert text in printed
        assert text in page
    assert "/head/Gemm" in page


@pytest.mark.slow
def test_estimate_needs_no_data_and_is_near_the_bundle(workspace):
    workspace.use(wide())
    config = {"model": workspace.path / "model.onnx", "backends": ["ethosu"]}
    (estimated,) = npucore.estimate(config).results
    (built,) = npucore.compare(workspace.config("ethosu", quantization=W8A8), workspace.out).results
    assert estimated.latency.p50_ms == pytest.approx(built.latency.p50_ms, rel=0.05)
    assert estimated.costs == pytest.approx(built.costs, rel=0.05)
    assert max(estimated.layer_costs, key=lambda n: estimated.layer_costs[n]["cycles"]) == "second"


@pytest.mark.slow
def test_a_gate_on_memory_is_given_to_vela_and_then_holds(workspace):
    workspace.use(wide())
    rows = {}
    for limit in (None, 150, 5):
        gates = {"max_memory_kb": limit} if limit else {}
        config = workspace.config("ethosu", gates=gates, quantization=W8A8)
        (rows[limit],) = npucore.build(config, workspace.out).results
    assert rows[None].costs["peak_sram_bytes"] > 150_000 >= rows[150].costs["peak_sram_bytes"]
    assert [row.fitness.verdict for row in rows.values()] == ["fit", "fit", "unfit"]
    assert "max_memory_kb" in rows[5].fitness.reason


@pytest.mark.slow
def test_check_asks_vela_and_its_own_fallback_keeps_one_file(workspace):
    text = """(float[1,4,4,4] x) => (float[1,4,12,12] y) { a = Conv (x, w)
        [thrice] y = Resize <nearest_mode = "floor", coordinate_transformation_mode = "asymmetric">
        (a, , scales) }"""
    workspace.use(parse(text, w=(4, 4, 1, 1), scales=np.float32([1, 1, 3, 3])))
    rows = [{"backend": "ethosu", "target": ["ethos-u55-256", "ethos-u85-256"]}]
    refused, taken = npucore.check(workspace.config(*rows)).results
    assert (refused.status, taken.status) == ("failed", "ok")
    assert "Vela leaves it to the CPU" in refused.error

    entry = {"backend": "ethosu", "allow_cpu_fallback": True}
    (row,) = npucore.compare(workspace.config(entry, quantization=W8A8), workspace.out).results
    codes = operators_in(workspace.out / "ethosu/model_vela.tflite")
    assert (row.error, row.placement.parts, row.latency.is_partial) == (None, 1, True)
    assert row.placement.fallback
    assert "ethos-u" in codes
    assert set(codes) != {"ethos-u"}


@pytest.mark.slow
def test_a_norm_runs_wholly_on_the_npu(workspace):
    text = "(float[1,6,16] x) => (float[1,6,16] y) { y = LayerNormalization (x, gain, bias) }"
    config = workspace.use(parse(text, gain=(16,), bias=(16,))).config("ethosu")
    (row,) = npucore.build(config, workspace.out).results
    assert (row.fitness.verdict, row.placement.cpu_nodes) == ("fit", 0)


@pytest.mark.slow
def test_an_export_is_a_c_array_that_compiles_to_velas_bytes(workspace):
    skip_unless(shutil.which("cc"), "needs a C compiler")
    npucore.build(workspace.config("ethosu", quantization=W8A8), workspace.out)
    bundle = workspace.out / "ethosu"
    folder = npucore.export(bundle, workspace.path / "app").folder
    names = {path.name for path in folder.rglob("[!.]*") if path.is_file()}
    assert names == {"README.md", "model.c", "model.h", "model_vela.tflite"}
    (folder / "main.c").write_text(
        """#include <stdio.h>\n#include "model/model.h"\nint main(void) {
        fprintf(stderr, "[%d, %d, %.9g, %d, %d]", MODEL_ARENA_BYTES, MODEL_INPUT_0_BYTES,
            MODEL_INPUT_0_SCALE, MODEL_INPUT_0_ZERO_POINT, (int)((size_t)model_data % 16));
        return !fwrite(model_data, MODEL_DATA_BYTES, 1, stdout); }"""
    )
    sources = ["main.c", "model/model.c"]
    subprocess.run(["cc", "-std=c11", "-Wall", "-Werror", *sources], cwd=folder, check=True)
    done = subprocess.run([folder / "a.out"], capture_output=True, check=True)
    assert done.stdout == (bundle / "model_vela.tflite").read_bytes()
    arena, input_bytes, scale, zero_point, misalignment = json.loads(done.stderr)
    costs = json.loads((bundle / "manifest.json").read_bytes())["compiled"]["costs"]
    assert costs["peak_sram_bytes"] < arena <= costs["peak_sram_bytes"] + 4096
    assert (input_bytes, misalignment) == (8 * 8 * 3, 0)
    pixels = workspace.evaluation["image"]
    steps = np.clip(np.rint(pixels / scale) + zero_point, -128, 127)
    assert sqnr(pixels, (steps - zero_point) * scale) > 45
    with pytest.raises(npucore.InputError, match="gets no runtime"):
        npucore.export(bundle, workspace.path / "other", cpu_fallback=True)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (
            {"memory_mode": "shared"},
            'memory_mode: unknown name "shared". Did you mean "Shared_Sram"',
        ),
        ({"system_config": "U55_Deep"}, "Ethos_U55_Deep_Embedded"),
        ({"config": "model.onnx"}, "model.onnx"),
    ],
)
def test_a_wrong_system_is_named_before_any_work(options, words, workspace):
    with pytest.raises(npucore.InputError, match=words):
        npucore.check(workspace.config({"backend": "ethosu", "options": options}))
