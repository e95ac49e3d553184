"""What npucore reads from an installed CANN, and the Python that its tools get."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import npucore
from npucore_ascend.atc import read_fusion_result
from npucore_ascend.cann import find_cann
from npucore_ascend.options import AscendOptions
from support.stand_ins.cann_setup import write_python, write_versions

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="CANN is for Linux")

HALF = {"backend": "ascend", "quantization": {"precision": "fp16"}}


def build(workspace, **options):
    config = workspace.config(HALF | {"options": options}, verify=False)
    return npucore.build(config, workspace.out).results[0]


@pytest.mark.parametrize(
    ("file", "text", "version"),
    [
        ("version.cfg", "# version: 1.0\nruntime_running_version=[7.6.0.1.220:8.0.0]\n", "8.0.0"),
        ("version.cfg", "compiler_running_version=[1.84.15.1.310:6.0.1]\r\n", "6.0.1"),
        ("version.cfg", "toolkit_running_version=[7.6.T13.0.B094:8.0.T63]\n", "8.0.T63"),
        ("aarch64-linux/ascend_toolkit_install.info", "innerversion=V1\nversion=8.5.0\n", "8.5.0"),
        ("ascend_toolkit_install.info", "version=9.0.0-beta.1\n", "9.0.0-beta.1"),
        ("compiler/version.info", "Version=7.7.0.1.238\nversion_dir=8.1.RC1\n", "8.1.RC1"),
        ("version.info", "Version=7.7.0.1.238\nversion_dir=8.1.RC1\n", "8.1.RC1"),
        ("share/info/runtime/version.info", "Version=8.5.1\nversion_dir=cann\n", "8.5.1"),
        ("version.cfg", "# version: 1.0\n", "of unknown version"),
    ],
)
def test_the_version_is_read_in_every_layout(file, text, version, tmp_path):
    for name, content in (("bin/atc", ""), (file, text)):
        (tmp_path / "latest" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "latest" / name).write_text(content)
    for root in (tmp_path, tmp_path / "latest"):
        assert find_cann(AscendOptions(cann_root=root)).version == version


@pytest.mark.slow
def test_another_release_or_build_of_cann_compiles_again(workspace, stand_ins):
    root = stand_ins.cann()
    seen = []
    for change in ((), (), ("8.0.0",), ("8.0.0", "7.6.0.2.220")):
        if change:
            write_versions(root, *change)
        seen.append((build(workspace).versions["CANN"], len(stand_ins.calls("atc"))))
    assert seen == [("8.1.RC1", 1), ("8.1.RC1", 1), ("8.0.0", 2), ("8.0.0", 3)]
    manifest = json.loads((workspace.out / "ascend/manifest.json").read_text())
    assert manifest["compiled"]["details"]["fusion_passes"] == {"ConvFusionPass": 2}


def test_a_release_beside_the_latest_gets_its_own_libraries(stand_ins):
    older = stand_ins.cann().with_name("8.0.RC3")
    (older / "bin").mkdir(parents=True)
    (older / "bin/atc").write_text('#!/bin/sh\necho "$ASCEND_TOOLKIT_HOME"\n')
    (older / "bin/atc").chmod(0o755)
    assert find_cann(AscendOptions(cann_root=older)).tool("atc").run() == f"{older}\n"


@pytest.mark.parametrize(("release", "wanted"), [("8.2.RC1", "old"), ("8.5.0", "new")])
def test_the_tools_get_a_python_that_suits_the_release(
    release, wanted, stand_ins, tmp_path, monkeypatch
):
    root = stand_ins.cann(release=release, has_python=False)
    pythons = [write_python(tmp_path / "bare", modules=()), write_python(tmp_path / "new", "2.3.1")]
    if wanted == "old":
        pythons.append(write_python(tmp_path / "old"))
    folders = [Path(sys.executable).parent, *(python.parent for python in pythons)]
    monkeypatch.setenv("PATH", os.pathsep.join(map(str, folders)), prepend=os.pathsep)
    monkeypatch.setenv("PYTHONPATH", str(Path(np.__file__).parents[1]))
    (root / "bin/msprof").write_text("#!/bin/sh\npython3 -c 'import numpy; print(numpy.__file__)'")
    numpy = find_cann(AscendOptions()).tool("msprof").run()
    assert Path(numpy.strip()).is_relative_to(tmp_path / wanted)


@pytest.mark.slow
def test_without_a_python_for_cann_the_error_says_how_to_make_one(
    workspace, stand_ins, tmp_path, monkeypatch
):
    stand_ins.cann(has_python=False)
    new = write_python(tmp_path / "new", "2.3.1")
    monkeypatch.setenv("PATH", str(new.parent), prepend=os.pathsep)
    row = build(workspace)
    assert (row.status, stand_ins.calls("atc")) == ("failed", [])
    assert f"{new} has NumPy 2.3.1" in row.error
    assert '"numpy<2"' in row.error
    assert "options.cann_python" in build(workspace, cann_python=str(new)).error
    assert "does not run" in build(workspace, cann_python="nowhere/python3").error
    assert not build(workspace, cann_python=str(write_python(tmp_path / "old"))).error


def test_the_script_finds_a_python_for_cann_or_is_told_one(workspace, stand_ins, tmp_path):
    build(workspace, toolchain="script")
    root = stand_ins.cann(has_python=False)
    old, new = write_python(tmp_path / "it's old"), write_python(tmp_path / "new", "2.3.1")

    def run(*pythons, **variables):
        folders = [root / "bin", *(python.parent for python in pythons), os.environ["PATH"]]
        variables |= {"PATH": os.pathsep.join(map(str, folders)), "STAND_IN_SOURCED": "8.1"}
        script = workspace.out / "ascend/build.sh"
        return subprocess.run([script], env=os.environ | variables, capture_output=True, text=True)

    assert run(new, old).returncode == 0
    assert run(new, CANN_PYTHON=str(old)).returncode == 0
    for failed in (run(new), run(old, CANN_PYTHON="/nowhere/python3")):
        assert failed.returncode
        assert "CANN_PYTHON" in failed.stderr


GRAPH = '{"graph_fusion": {"A": {"effect_times": "2"}, "B": {"effect_times": "0"}}}'


@pytest.mark.parametrize(
    ("text", "passes"),
    [
        (GRAPH, {"A": 2}),
        (f"[{GRAPH}, {GRAPH}]", {"A": 4}),
        (f'{{"session_and_graph_id_0_0": {GRAPH}, "session_and_graph_id_0_1": null}}', {"A": 2}),
        ('{"ub_fusion": {"A": {"effect_times": "many"}, "B": 1}, "graph_fusion": []}', {}),
        ("null", {}),
        ("", {}),
        ('{"graph_fusion": {"\xff', {}),
    ],
)
def test_each_form_of_the_fusion_result_is_read_and_none_fails(text, passes, tmp_path):
    (tmp_path / "result.json").write_bytes(text.encode("latin-1"))
    assert read_fusion_result(tmp_path / "result.json") == passes
