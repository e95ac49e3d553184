"""Mistakes and damage get an error with a cause, and never a crash or a wrong result."""

import hashlib
import json
import random
import shutil

import numpy as np
import pytest

import npucore
from support.exported import description_of, edit_description, exported_from
from support.native import PROGRAMS, ROOT, SANITIZERS, attempt, bytes_of, call, deployed
from support.pictures import PIPELINE, square_detector, write_squares
from support.stateful import caches_config

pytestmark = [pytest.mark.native, pytest.mark.usefixtures("qualcomm")]
DEMO = ROOT / "tests/release/0bce145/demo"


@pytest.fixture
def app(tmp_path):
    npucore.export(DEMO / "ort", tmp_path / "app")
    return tmp_path / "app"


def error_of(*command, code=1):
    done = attempt(*command)
    assert done.returncode == code, done.stdout + done.stderr
    return done.stderr


@pytest.mark.parametrize("backend", ["ort", "qnn"])
def test_the_c_interface_with_mistakes_threads_and_two_runs_in_flight(backend, toolkit, workspace):
    _, app = deployed(workspace, backend)
    program = toolkit.compile(PROGRAMS / "api_test.c", app / "api_test", "-pedantic")
    assert "Every expectation held." in call(program, app / "model", toolkit.qnn)


def test_java_turns_each_mistake_into_an_exception(toolkit, app):
    printed = call(*toolkit.java(), "Misuse", app / "model")
    assert dict(line.split(": ") for line in printed.splitlines()) == {
        "missing folder": "FILE",
        "unbound": "BUFFER",
        "unknown name": "IllegalArgumentException",
        "wrong slot": "ARGUMENT",
        "wrong size": "BUFFER",
        "null": "NullPointerException",
        "on the heap": "IllegalArgumentException",
        "big-endian": "IllegalArgumentException",
        "read-only": "IllegalArgumentException",
        "started twice": "BUSY",
        "result too early": "BUSY",
        "closed while running": "IllegalStateException",
        "closed twice": "nothing",
        "wait after close": "IllegalStateException",
        "bind after close": "IllegalStateException",
    }


def _part(description):
    return description["builds"][0]["stages"][0]["parts"][0]


def _shrink_output(description):
    for holder in (description["builds"][0]["stages"][0], _part(description)):
        holder["outputs"][0]["shape"] = [1, 2]


def _leave_folder(description):
    files = description["builds"][0]["files"]
    files["../model/model.onnx"] = files["model.onnx"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: d.update(schema_version=4), "format 4 is from a newer npucore"),
        (lambda d: d.update(generator="other"), "npucore export did not write it"),
        (lambda d: d.update(builds=[]), "it has no build"),
        (lambda d: d["builds"][0].update(files={}), '"model.onnx" has no checksum'),
        (lambda d: _part(d)["inputs"][0].update(name="x"), 'nothing gives "x"'),
        (lambda d: _part(d)["inputs"][0].update(name_in_file="x"), 'does not have "x"'),
        (lambda d: _part(d)["inputs"][0].update(shape=[1 << 30] * 4), "limit of 2 GB"),
        (lambda d: _part(d).update(inputs=[]), "Missing Input"),
        (_shrink_output, 'does not have "logits"'),
        (_leave_folder, "not inside the folder"),
    ],
)
def test_a_description_that_is_not_true(change, message, toolkit, app):
    edit_description(app, change)
    assert message in error_of(*toolkit.runner(app), "--runs", "1")


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("model.onnx", lambda old: old[:-1], "does not match its checksum"),
        ("model.onnx", lambda old: old[:900] + b"?" + old[901:], "does not match its checksum"),
        ("model.onnx", None, "No such file"),
        ("runtime.json", lambda old: old[:-40], "damaged"),
        ("runtime.json", lambda old: b"", "damaged"),
        ("runtime.json", lambda old: old.replace(b'"threads": 0', b'"threads": 2'), "edited"),
        ("runtime.json", lambda old: b"[" * 1_000_000 + b"]" * 1_000_000, "did not write it"),
        ("runtime.json", lambda old: b" " * (17 << 20), "limit of 16 MiB"),
        ("runtime.json", lambda old: (DEMO / "ort/manifest.json").read_bytes(), "did not write it"),
        ("runtime.json", None, "Give the folder `model`"),
    ],
)
def test_a_damaged_file(name, change, message, toolkit, app):
    file = app / "model" / name
    if change is None:
        file.unlink()
    else:
        file.write_bytes(change(file.read_bytes()))
    assert message in error_of(*toolkit.runner(app, "release"))
    assert name in error_of(*toolkit.runner(app), "--allow-cpu-fallback")


def test_a_description_that_an_editor_saved_still_opens(toolkit, app):
    file = app / "model/runtime.json"
    file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))
    edit_description(app, lambda description: description.update(a_later_field=1))
    assert "Executed on host" in call(*toolkit.runner(app))


def test_a_description_from_before_state_and_variants_still_opens(toolkit, app):
    def remove_later_fields(description):
        (build,) = description["builds"]
        del build["variants"], build["stages"][0]["state"]
        del _part(description)["provider"]["simulator_obstacle"]

    edit_description(app, remove_later_fields)
    assert "Measured" in call(*toolkit.runner(app), "--runs", "1")


def test_checksums_are_sha_256_at_every_length_around_a_block(toolkit, app):
    files = {}
    for size in (*range(130), 65535, 65536, 65537, 131072 - 8, 200_000):
        content = random.Random(size).randbytes(size)
        (app / "model" / str(size)).write_bytes(content)
        files[str(size)] = {"sha256": hashlib.sha256(content).hexdigest(), "size": size}
    edit_description(app, lambda description: description["builds"][0]["files"].update(files))
    assert "Executed on host" in call(*toolkit.runner(app))


def test_the_runner_refuses_wrong_inputs_and_keeps_the_users_files(toolkit, app):
    runner, good, double = toolkit.runner(app), app / "good.raw", app / "double.raw"
    np.zeros(64, np.float32).tofile(good)
    np.zeros(64, np.float64).tofile(double)
    output = ("--output", app / "got")
    assert "needs 256" in error_of(*runner, "--input", f"image={double}", *output, code=2)
    assert 'each of "image"' in error_of(*runner, "--input", f"x={good}", *output, code=2)
    assert 'each of "image"' in error_of(*runner, *output, code=2)
    assert "whole number" in error_of(*runner, "--runs", "-1", code=2)
    assert not (app / "got").exists()
    for _ in range(2):
        call(*runner, "--input", f"image={good}", *output)
    (app / "0.raw").write_text("mine")
    assert "did not write" in error_of(*runner, "--input", f"image={good}", "--output", app, code=2)
    assert (app / "0.raw").read_text() == "mine"


def test_only_real_processors_are_timed(toolkit, app, tmp_path):
    assert "Measured over 20 runs: p50" in call(*toolkit.runner(app), "--runs", "20")
    npucore.export(DEMO / "qnn", tmp_path / "qnn")
    printed = call(
        *toolkit.runner(tmp_path / "qnn"), "--runs", "20", "--performance-mode", "balanced"
    )
    assert "Nothing is timed" in printed
    assert "p50" not in printed
    wrong_mode = (*toolkit.runner(tmp_path / "qnn"), "--performance-mode", "fast")
    assert "Choose among burst" in error_of(*wrong_mode, code=2)


def test_an_index_needs_a_chip_and_gives_its_build(toolkit, workspace):
    npucore.build(
        workspace.config({"backend": "qnn", "target": ["sm8550", "sm8650"]}), workspace.out
    )
    app = workspace.path / "app"
    npucore.export(workspace.out, app)
    runner = toolkit.runner(app)
    assert "Name one of sm8550, sm8650" in error_of(*runner)
    assert "no build runs on sm8750" in error_of(*runner, "--target", "sm8750")
    assert "no chip" in error_of(*runner, "--target", "sm865", code=2)
    assert "simulator of sm8550" in call(*runner, "--target", "SC8380XP")
    expected = npucore.run(workspace.out, workspace.path / "evaluation.npz", target="sm8650")
    assert toolkit.run_in_c(app, workspace.evaluation, "--target", "sm8650") == bytes_of(expected)


def test_the_cpu_stands_in_only_if_it_is_exported_and_allowed(toolkit, tmp_path):
    runner = (toolkit.build("sanitized") / "npucore-run", tmp_path / "model")
    npucore.export(DEMO / "qnn", tmp_path)
    assert "Give the folder of the provider's libraries" in error_of(*runner)
    assert "export with --cpu-fallback" in error_of(*runner, "--allow-cpu-fallback")
    npucore.export(DEMO / "qnn", tmp_path, cpu_fallback=True)
    assert "Give the folder" in error_of(*runner)
    printed = call(*runner, "--allow-cpu-fallback", "--runs", "1")
    assert "on this machine's cpu. This is the fallback:" in printed
    assert "vendor_simulator" in call(*runner, "--allow-cpu-fallback", "--qnn", toolkit.qnn)
    (tmp_path / "model/context_qnn.bin").write_bytes(b"")
    assert "checksum" in error_of(*runner, "--allow-cpu-fallback", "--qnn", toolkit.qnn)


def test_a_network_for_a_vendors_runtime_is_refused(toolkit, tmp_path):
    npucore.export(DEMO / "snpe", tmp_path)
    assert "Qualcomm's SNPE runtime must run model.dlc" in error_of(*toolkit.runner(tmp_path))


def test_fuzzing_the_description(toolkit, workspace):
    workspace.use(square_detector())
    row = {"backend": "qnn", "options": {"quantized_io": True}}
    export = {"frame_size": (48, 64), "cpu_fallback": True}
    _, app = deployed(workspace, row, export, **write_squares(workspace.path) | PIPELINE)
    corpus = app / "corpus"
    corpus.mkdir()
    (corpus / "detector").write_text(json.dumps(description_of(app), separators=(",", ":")))
    shutil.copy(toolkit.sources / "model/runtime.json", corpus / "demo")
    _, stateful = exported_from(caches_config(app, precision="fp32"), app)
    (corpus / "caches").write_text(json.dumps(description_of(stateful), separators=(",", ":")))
    sources = [PROGRAMS / "fuzz_description.cpp", app / "src/description.cpp", app / "src/plan.cpp"]
    includes = [f"-I{app / 'include'}", f"-I{app / 'src'}"]
    call(
        "clang++",
        "-std=c++17",
        "-O1",
        "-fsanitize=fuzzer",
        *SANITIZERS,
        *includes,
        *sources,
        "-o",
        app / "fuzz",
    )
    assert "Done 20000 runs" in call(app / "fuzz", corpus, "-seed=1", "-runs=20000", cwd=app)
