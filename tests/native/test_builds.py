"""The sources build everywhere, stay small and tidy, and the docs' examples compile."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import npucore
from support.exported import exported_from
from support.native import (
    ROOT,
    TOOLS,
    attempt,
    bytes_of,
    call,
    deployed,
    library_in,
    qemu_in,
    read_outputs,
)
from support.stateful import caches_config

pytestmark = [pytest.mark.native, pytest.mark.usefixtures("qualcomm")]
SOURCES = sorted((ROOT / "native").rglob("*.cpp"))


def test_the_library_is_small_and_exports_only_its_header(toolkit):
    library = toolkit.build("release") / "libnpucore.so"
    assert library.stat().st_size < 500_000
    header = (ROOT / "native/include/npucore.h").read_text()
    exported = call("nm", "--dynamic", "--defined-only", "--format=just-symbols", library).split()
    assert set(exported) == set(re.findall(r"NPUCORE_API [^;(#]*\b(npucore_\w+)\(", header))


def test_a_run_or_a_step_allocates_no_more_than_a_bare_call(toolkit, workspace, tmp_path_factory):
    _, app = deployed(workspace, "ort")
    source = ROOT / "benchmarks/native_runtime.cpp"
    program = toolkit.compile(
        source, app / "count", f"-isystem{toolkit.headers}", "-ldl", kind="release"
    )
    library = next(toolkit.sources.parent.glob("onnxruntime/lib/*"))
    folder = tmp_path_factory.mktemp("caches")
    _, with_state = exported_from(caches_config(folder, rows=3), folder)
    for model in (app / "model", with_state / "model"):
        figures = dict(line.split() for line in call(program, model, library, 50).splitlines())
        assert float(figures["bare_allocations"]) > 0
        assert figures["run_allocations"] == figures["bare_allocations"]
        assert figures["start_and_wait_allocations"] == figures["bare_allocations"]


def on_arm(toolkit, root, app, soc_id=None):
    """Return the command for npucore-run under qemu."""
    qemu = qemu_in(root)
    if soc_id is not None:
        (root / "sys/devices/soc0").mkdir(parents=True, exist_ok=True)
        (root / "sys/devices/soc0/soc_id").write_text(f"{soc_id}\n")
    return [
        *qemu,
        *(toolkit.build("arm64") / "npucore-run", app / "model"),
        *("--onnxruntime", library_in(TOOLS / "arm64/onnxruntime")),
        *("--qnn", TOOLS / "arm64/onnxruntime_qnn"),
    ]


def test_arm64_runs_an_ort_bundle_and_finds_no_npu(toolkit, workspace, tmp_path):
    bundle, app = deployed(workspace, "ort")
    workspace.evaluation["image"].tofile(app / "x.raw")
    data = ("--input", f"image={app / 'x.raw'}", "--samples", "12", "--output", app / "got")
    call(*on_arm(toolkit, tmp_path / "root", app), *data)
    expected = bytes_of(npucore.run(bundle, workspace.path / "evaluation.npz"))
    assert read_outputs(app / "got") == expected

    row = {"backend": "qnn", "target": ["sm8550", "sm8650"]}
    npucore.build(workspace.config(row), workspace.out)
    npucore.export(workspace.out, app, cpu_fallback=True)
    refused = attempt(*on_arm(toolkit, tmp_path / "root", app), "--target", "sm8650")
    assert refused.returncode == 1
    assert "there is no NPU here" in refused.stderr
    printed = call(
        *on_arm(toolkit, tmp_path / "root", app),
        "--target",
        "sm8650",
        "--allow-cpu-fallback",
        *data,
    )
    assert "This is the fallback: there is no NPU here" in printed
    logits = np.frombuffer(read_outputs(app / "got")[0], np.float32)
    np.testing.assert_allclose(logits, workspace.expected()["logits"].ravel(), atol=0.3)

    # The checksum of a damaged build tells which one the chip's number has picked.
    for binary in app.glob("model/*/context_qnn.bin"):
        binary.write_bytes(b"")
    for soc_id, message in [(557, "qnn-sm8650/"), (538, "qnn-sm8550/"), (618, "runs on sm8750")]:
        assert message in attempt(*on_arm(toolkit, tmp_path / "root", app, soc_id)).stderr


def test_it_builds_for_windows(toolkit):
    folder = toolkit.build("windows")
    assert (folder / "npucore-run.exe").read_bytes().startswith(b"MZ")
    assert "npucore_open" in call("x86_64-w64-mingw32-objdump", "-p", folder / "npucore.dll")


def test_the_readmes_examples_run(toolkit, workspace):
    _, app = deployed(workspace, "qnn")
    blocks = dict(re.findall(r"```(c|java)\n(.*?)```", (app / "README.md").read_text(), re.DOTALL))
    (app / "example.c").write_text(f"""#include <stdio.h>
        #include "npucore.h"
        static int fail(const char* message) {{ puts(message); return 1; }}
        int main(int count, char** words) {{
            static float input_0[192], output_0[10];
            const char* libraries = words[1];
            {blocks["c"]}
            return 0;
        }}""")
    call(toolkit.compile(app / "example.c", app / "example"), toolkit.qnn, cwd=app)
    (app / "Example.java").write_text(f"""import java.nio.ByteBuffer;
        import npucore.*;
        class Example {{
            public static void main(String[] words) {{
                String libraries = words[0];
                {blocks["java"]}
            }}
        }}""")
    call(*toolkit.java(), "Example.java", toolkit.qnn, cwd=app)


def test_the_sources_are_formatted():
    files = [*SOURCES, *(ROOT / "native").rglob("*.h"), *ROOT.glob("benchmarks/*.cpp")]
    call("clang-format", "--dry-run", "-Werror", *files, *ROOT.glob("tests/native/programs/*.c*"))


@pytest.mark.parametrize("folder", sorted({source.parent.name for source in SOURCES}))
def test_clang_tidy_finds_nothing(folder, toolkit, tmp_path):
    # Most of the time goes to the standard headers, so a folder's sources are checked as one.
    # The static analyser looks into included sources only from a file of this name.
    unit = tmp_path / "UnifiedSource.cpp"
    sources = [source for source in SOURCES if source.parent.name == folder]
    unit.write_text("".join(f'#include "{source}" // NOLINT\n' for source in sources))
    jdk = Path(shutil.which("javac")).resolve().parents[1] / "include"
    includes = [f"-isystem{headers}" for headers in (toolkit.headers, jdk, jdk / "linux")]
    call(
        *("clang-tidy", "--quiet", f"--config-file={ROOT / '.clang-tidy'}", unit),
        *("--", "-std=c++17", f"-I{ROOT / 'native/include'}", *includes),
    )


def configured(toolkit, folder, prefix, *settings):
    return attempt(
        "cmake", "-S", toolkit.sources, "-B", folder, f"-DCMAKE_PREFIX_PATH={prefix}", *settings
    )


def test_without_a_network_cmake_names_the_package_to_install(toolkit, tmp_path):
    offline = [
        "-DCMAKE_IGNORE_PATH=/usr/include;/include",
        f"-DNPUCORE_JSON_URL={(tmp_path / 'no').as_uri()}",
    ]
    done = configured(toolkit, tmp_path, toolkit.sources.parent / "onnxruntime", *offline)
    assert done.returncode == 1
    assert "nlohmann-json3-dev" in done.stderr


def test_a_program_takes_the_cpp_library_that_is_beside_onnx_runtime(toolkit, tmp_path):
    prefix = shutil.copytree(
        toolkit.sources.parent / "onnxruntime", tmp_path / "env", symlinks=True
    )
    (prefix / "lib/libstdc++.so.6").touch()
    assert configured(toolkit, tmp_path / "build", prefix).returncode == 0
    command = (tmp_path / "build/CMakeFiles/npucore-run.dir/link.txt").read_text()
    assert f"-rpath,{prefix / 'lib'}" in command
