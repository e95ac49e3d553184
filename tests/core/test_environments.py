"""A row's workers run on the Python that it names, which needs none of npucore."""

import subprocess
import sys
import zipfile

import pytest

import npucore
from npucore.host import environments
from npucore_ort import OrtBackend


@pytest.fixture
def bare(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    return environments.interpreter_in(tmp_path / "bare")


def site_of(python):
    return next(python.parents[1].rglob("site-packages"))


@pytest.mark.slow
def test_its_own_packages_come_first_and_ours_fill_in(bare, workspace):
    marker = workspace.path / "started"
    (site_of(bare) / "sitecustomize.py").write_text(f"open({str(marker)!r}, 'w').close()")
    (site_of(bare) / "npucore.py").write_text("raise SystemExit('a stale copy')")
    config = workspace.config({"backend": "ort", "python": str(bare.parents[1])})
    (row,) = npucore.compare(config, workspace.out).results
    assert (row.error, row.fitness.verdict, marker.exists()) == (None, "fit", True)

    (site_of(bare) / "pydantic.py").write_text("raise ImportError('for another Python')")
    (row,) = npucore.compare(config, workspace.out).results
    assert row.status == "unavailable"
    assert "for another Python" in row.error


@pytest.mark.parametrize("name", ["nowhere/python", "model.onnx"])
def test_a_wrong_python_harms_only_its_row(name, workspace):
    rows = {"backend": "ort", "name": "other", "python": name}, "ort"
    wrong, plain = npucore.check(workspace.config(*rows)).results
    assert (wrong.status, plain.status) == ("unavailable", "ok")
    assert "is no Python" in wrong.error


@pytest.mark.slow
def test_env_installs_the_toolkit_where_rows_then_look(tmp_path, monkeypatch):
    wheel = tmp_path / "toolkit-1-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("toolkit.py", "")
        archive.writestr(
            "toolkit-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: toolkit\nVersion: 1\n"
        )
        archive.writestr("toolkit-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        archive.writestr("toolkit-1.dist-info/RECORD", "")
    monkeypatch.setattr(environments, "_FOR_A_WORKER", ())
    monkeypatch.setattr(OrtBackend, "environment", [["--no-index", "absent"]])
    with pytest.raises(npucore.UnavailableError, match="absent"):
        npucore.env("ort")
    assert environments.interpreter_for("ort") is None
    monkeypatch.setattr(OrtBackend, "environment", [["--no-index", str(wheel)]])
    made = npucore.env("ort")
    assert environments.interpreter_for("ort") == made.python
    subprocess.run([made.python, "-c", "import toolkit"], check=True)


def test_env_replaces_nothing(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(npucore.InputError, match="did not make it"):
        npucore.env("rknn", tmp_path)
    with pytest.raises(npucore.InputError, match="needs no environment"):
        npucore.env("ort")
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]
