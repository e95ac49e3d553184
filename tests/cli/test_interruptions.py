"""However a run ends, it leaves no process, no bad cache entry and no half-written bundle."""

import json
import sys

import pytest

import npucore
from support.interrupting import STOPS, has_ended, start, stop
from support.waiting import wait_for

pytestmark = [pytest.mark.fresh_interpreters, pytest.mark.usefixtures("faulty_plugins")]
HANGING = {"backend": "faulty", "options": {"fault": "hang", "pid_file": "pids"}}


def have_ended(pid_file):
    return all(has_ended(int(pid)) for pid in pid_file.read_text().split())


@pytest.mark.slow
@pytest.mark.windows
@pytest.mark.parametrize("how", STOPS)
def test_a_stop_in_the_middle_of_a_compile(how, workspace, cache_folder, tmp_path, monkeypatch):
    (temporary := tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    pids = workspace.path / "pids"
    process = start(workspace, "build", workspace.config(HANGING), "--out", "out")
    wait_for(lambda: pids.exists() and pids.read_text())
    assert list(temporary.glob("npucore-worker-*"))
    assert "Traceback" not in stop(process, how)
    assert process.returncode == STOPS[how]
    wait_for(lambda: have_ended(pids) and not list(temporary.glob("npucore-worker-*")))
    assert not (workspace.out / "faulty").exists()

    assert npucore.build(workspace.config(), workspace.out).exit_code == 0
    assert not list(cache_folder.rglob("half.bin"))


@pytest.mark.slow
def test_a_hang_ends_at_the_deadline_with_everything_it_started(workspace):
    (row,) = npucore.build(workspace.config(HANGING | {"timeout": 6}), workspace.out).results
    assert (row.status, row.stage) == ("failed", "compile")
    assert "no answer in 6 s" in row.error
    wait_for(lambda: have_ended(workspace.path / "pids"))


@pytest.mark.slow
@pytest.mark.windows
def test_two_runs_at_once_build_once(workspace):
    config = workspace.config()
    processes = [start(workspace, "build", config, "--out", out, "--json") for out in "aab"]
    rows = [json.loads(process.communicate()[0])["results"][0] for process in processes]
    assert sorted(row["cached"] for row in rows) == [False, True, True]
    for out in "ab":
        assert npucore.inspect(workspace.path / out / "ort").format == "npucore bundle"


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no limit on the size of files")
@pytest.mark.parametrize("is_cached", [False, True])
def test_a_disk_that_takes_no_more(is_cached, workspace, cache_folder):
    import resource

    config = workspace.config()
    if is_cached:
        npucore.build(config, workspace.path / "earlier")
    done = workspace.cli(
        *("build", config, "--out", "out"),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2048, 2048)),
    )
    assert done.returncode == 2
    assert "Free some space" in done.stderr
    assert not [path for path in workspace.out.rglob("*") if path.name != ".npucore.lock"]
    assert not list(cache_folder.rglob("*.partial"))
    assert npucore.build(config, workspace.out).results[0].cached == is_cached
