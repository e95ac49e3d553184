"""However a run ends, it leaves no process, no bad cache entry and no half-written bundle."""

import json
import os
import signal
import subprocess
import sys

import psutil
import pytest

import npucore
from npucore.host.worker import Worker
from support.waiting import wait_for
from support.workspace import COMMAND

pytestmark = [
    pytest.mark.fresh_interpreters,
    pytest.mark.usefixtures("faulty_plugins"),
    pytest.mark.skipif(sys.platform == "win32", reason="uses POSIX signals and limits"),
]
HANGING = {"backend": "faulty", "options": {"fault": "hang", "pid_file": "pids"}}


def have_ended(pid_file):
    def has_ended(pid):
        try:
            return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return all(has_ended(int(pid)) for pid in pid_file.read_text().split())


def start(workspace, *arguments):
    return subprocess.Popen(
        [*COMMAND, *map(str, arguments)],
        cwd=workspace.path,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


@pytest.mark.parametrize(("name", "code"), [("SIGINT", 130), ("SIGTERM", 143), ("SIGKILL", -9)])
def test_a_signal_in_the_middle_of_a_compile(name, code, workspace, cache_folder):
    pids = workspace.path / "pids"
    process = start(workspace, "build", workspace.config(HANGING), "--out", "out")
    wait_for(lambda: pids.exists() and pids.read_text())
    process.send_signal(getattr(signal, name))
    assert "Traceback" not in process.communicate()[1]
    assert process.returncode == code
    wait_for(lambda: have_ended(pids))
    assert not (workspace.out / "faulty").exists()

    assert npucore.build(workspace.config(), workspace.out).exit_code == 0
    assert not list(cache_folder.rglob("half.bin"))


def test_a_hang_ends_at_the_deadline_with_everything_it_started(workspace):
    (row,) = npucore.build(workspace.config(HANGING | {"timeout": 6}), workspace.out).results
    assert (row.status, row.stage) == ("failed", "compile")
    assert "no answer in 6 s" in row.error
    wait_for(lambda: have_ended(workspace.path / "pids"))


def test_two_runs_at_once_build_once(workspace):
    config = workspace.config()
    processes = [start(workspace, "build", config, "--out", out, "--json") for out in "aab"]
    rows = [json.loads(process.communicate()[0])["results"][0] for process in processes]
    assert sorted(row["cached"] for row in rows) == [False, True, True]
    for out in "ab":
        assert npucore.inspect(workspace.path / out / "ort").format == "npucore bundle"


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


def test_a_worker_has_its_own_group_but_shares_our_part_of_the_cores(tmp_path):
    before = set(psutil.Process().children())
    with Worker("builtins:dict", log=tmp_path / "log", timeout=60):
        started = [child.pid for child in set(psutil.Process().children()) - before]
        assert {os.getsid(pid) for pid in started} == {os.getsid(0)}
        assert [os.getpgid(pid) for pid in started] == started
