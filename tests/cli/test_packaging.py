import json
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def call(*command, cwd):
    return subprocess.run(command, cwd=cwd, check=True, stdout=subprocess.PIPE, text=True).stdout


@pytest.mark.slow
def test_a_wheel_and_a_git_install_run_and_export_the_demo_without_the_extra(tmp_path):
    call(sys.executable, "-m", "pip", "wheel", "--no-deps", ROOT, cwd=tmp_path)
    call(sys.executable, "-m", "venv", "env", cwd=tmp_path)
    scripts = tmp_path / "env" / ("Scripts" if sys.platform == "win32" else "bin")
    for source in (next(tmp_path.glob("npucore-*.whl")), f"git+{ROOT.as_uri()}"):
        call(scripts / "pip", "install", "--no-compile", source, cwd=tmp_path)
        report = json.loads(call(scripts / "npucore", "demo", "--json", cwd=tmp_path))
        assert report["results"][0]["metrics"]["top1"] > 95
        assert any("pip install onnxruntime-qnn" in note for note in report["notes"])
        call(scripts / "npucore", "export", "npucore-demo/ort", "--out", "app", cwd=tmp_path)
        for source_file in filter(Path.is_file, (ROOT / "native").rglob("*")):
            copy = tmp_path / "app" / source_file.relative_to(ROOT / "native")
            assert copy.read_bytes() == source_file.read_bytes()
        call(scripts / "pip", "uninstall", "--yes", "npucore", cwd=tmp_path)
