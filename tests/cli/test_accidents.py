"""Killed runs, full and read-only disks, and names that are not UTF-8."""

import errno
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import npucore
from npucore.host.files import replacing
from npucore.host.scratch import scratch_folder
from support.launching import cli_command

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's files and limits")
WAITING = """
import sys
from npucore.host.scratch import scratch_folder
with scratch_folder() as folder:
    (folder / "outputs").write_text("x")
    print(folder, flush=True)
    sys.stdin.readline()
"""


@pytest.mark.windows
def test_the_next_run_removes_a_killed_runs_scratch_folder_and_no_other(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    (mine := tmp_path / "npucore-demo").mkdir()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", WAITING], **pipes) as run:
        folder = Path(run.stdout.readline().strip())
        with scratch_folder():
            assert (folder / "outputs").exists()
        run.kill()
    with scratch_folder():
        pass
    assert list(tmp_path.iterdir()) == [mine]


@linux_only
@pytest.mark.parametrize(
    "arguments",
    [["inspect", "model.onnx"], ["inspect", "none.onnx", "--json"], ["schema"], ["--help"]],
)
def test_a_full_disk_under_stdout_exits_2(arguments, workspace):
    with Path("/dev/full").open("w") as full:
        streams = {"stdout": full, "stderr": subprocess.PIPE, "text": True}
        done = subprocess.run([*cli_command(), *arguments], cwd=workspace.path, **streams)
    assert done.returncode == 2
    assert "standard output cannot be written: No space left" in done.stderr
    assert "Traceback" not in done.stderr


@linux_only
def test_a_reader_that_left_or_a_full_stderr_does_not_change_the_exit_code(workspace):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer) as pipe, Path("/dev/full").open("w") as full:
        for model, code in [("model.onnx", 0), ("none.onnx", 2)]:
            command = [*cli_command(), "inspect", workspace.path / model]
            assert subprocess.run(command, stdout=pipe, stderr=full).returncode == code


@pytest.mark.windows
def test_a_failed_write_names_the_users_file(tmp_path):
    def write(error_for):
        with replacing(tmp_path / "y.npz") as partial:
            raise error_for(partial)

    for error_for, named in [
        (lambda _: OSError(errno.ENOSPC, "full"), str(tmp_path / "y.npz")),
        (lambda partial: OSError(errno.EACCES, "denied", str(partial)), str(tmp_path / "y.npz")),
        (lambda _: OSError(errno.ENOENT, "missing", "source.bin"), "source.bin"),
    ]:
        with pytest.raises(OSError, match=r"full|denied|missing") as caught:
            write(error_for)
        assert caught.value.filename == named


@pytest.mark.slow
@linux_only
@pytest.mark.fresh_interpreters
def test_a_full_cache_is_named(workspace, cache_folder):
    import resource

    done = workspace.cli(
        *("build", workspace.config(), "--out", "out"),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1024, 1024)),
    )
    assert done.returncode == 2
    assert f"Error: {cache_folder}: the cache cannot be written here: File too large" in done.stderr


@linux_only
def test_a_folder_that_takes_no_files_is_refused_before_the_work(workspace, monkeypatch):
    # Root writes anywhere else, whatever the permissions say.
    with pytest.raises(npucore.InputError, match=r"^/proc: cannot be written to"):
        npucore.run("no bundle", "no data", "/proc/y.npz")
    with pytest.raises(npucore.InputError, match=r"^/proc: cannot be written to"):
        npucore.build(workspace.config(), "/proc")
    monkeypatch.setenv("NPUCORE_CACHE_DIR", "/proc")
    with pytest.raises(npucore.InputError, match=r"^/proc: the cache .* Set NPUCORE_CACHE_DIR"):
        npucore.check(workspace.config())


@linux_only
def test_a_name_that_is_not_utf_8_is_pointed_out(workspace, monkeypatch):
    (odd := workspace.path / os.fsdecode(b"lat\xe9")).mkdir()
    config = workspace.config()
    (odd / "model.onnx").write_bytes((workspace.path / "model.onnx").read_bytes())
    assert npucore.build(config, odd).exit_code == 0

    def with_variable(name):
        with monkeypatch.context() as patch:
            patch.setenv(name, str(odd))
            patch.setattr(tempfile, "tempdir", None)
            npucore.check(config)

    for attempt in (
        lambda: npucore.check({"model": odd / "model.onnx", "backends": ["ort"]}),
        lambda: npucore.compare(config, odd / "out"),
        lambda: npucore.open_bundle(odd / "ort"),
        lambda: with_variable("NPUCORE_CACHE_DIR"),
        lambda: with_variable("TMPDIR"),
    ):
        with pytest.raises(npucore.InputError, match=r'the name "lat\\xe9" is not valid UTF-8'):
            attempt()
