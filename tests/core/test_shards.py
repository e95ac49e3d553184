"""However the samples are shared, stopped or repeated, the report is the same."""

import json
import os
import shutil
import subprocess
import sys
from collections import Counter
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
import psutil
import pytest
from distributed import Client

import npucore
from support.interrupting import STOPS, start, stop
from support.models import samples_for
from support.waiting import wait_for
from support.workspace import COMMAND

pytestmark = pytest.mark.usefixtures("faulty_plugins")
SAMPLES = 40


def row(seconds=0, **keys):
    options = {"diary": "diary", "seconds": seconds}
    return {"backend": "diarist", "options": options, "execute_on": "vendor_simulator"} | keys


def diary(workspace, event):
    file = workspace.path / "diary"
    lines = file.read_text().split("\n")[:-1] if file.exists() else []
    return [entry for entry in map(json.loads, lines) if entry["event"] == event]


def scores(report):
    """Whatever is not a time."""
    return [r.model_dump(exclude={"cached", "latency", "pipeline"}) for r in report.results]


@pytest.fixture
def many(workspace):
    workspace.evaluation = samples_for(workspace.model, SAMPLES, seed=1)
    np.savez(workspace.path / "evaluation.npz", **workspace.evaluation)
    return workspace


def alone(workspace, config):
    for kept in Path(os.environ["NPUCORE_CACHE_DIR"]).glob("*/outputs-*"):
        shutil.rmtree(kept)
    return npucore.compare(config, workspace.path / "alone", jobs=1)


@pytest.mark.slow
def test_three_processes_give_the_report_of_one_and_timing_waits_for_them(many, monkeypatch):
    monkeypatch.setenv("DIARIST_CHIP", "chip1")
    config = many.config(row(0.1), row(name="real", execute_on="device"), verify=False)
    shared = npucore.compare(config, many.out, jobs=3)
    simulated = [entry for entry in diary(many, "run") if entry["on"] == "vendor_simulator"]
    assert len({entry["sample"] for entry in simulated}) == len(simulated) == SAMPLES
    assert 1 < len({entry["pid"] for entry in simulated}) <= 3
    assert "vendor_simulator" not in (many.path / "diary").read_text().partition('"time"')[2]
    assert scores(shared) == scores(alone(many, config))
    assert shared.results[0].metrics == shared.results[1].metrics


@pytest.mark.slow
def test_a_stopped_run_resumes_and_a_damaged_output_is_made_again(many, cache_folder):
    config = many.config(row(0.1))
    process = start(many, "compare", config, "--out", many.out, "--jobs", "2")
    wait_for(lambda: len(list(cache_folder.glob("*/outputs-*/[!.]*.npz"))) >= 10)
    how = "Ctrl-C" if sys.platform == "win32" else "SIGTERM"
    stop(process, how)
    assert process.returncode == STOPS[how]
    assert not any(psutil.pid_exists(entry["pid"]) for entry in diary(many, "open"))
    kept = list(cache_folder.glob("*/outputs-*/[!.]*.npz"))
    content = bytearray(kept[0].read_bytes())
    content[200] ^= 0xFF
    kept[0].write_bytes(content)
    (many.path / "diary").unlink()

    (resumed,) = npucore.compare(config, many.out).results
    assert len(diary(many, "run")) == SAMPLES - len(kept) + 1 > 1
    assert resumed.samples == SAMPLES
    assert resumed.metrics["sqnr_db"] > 30


@pytest.mark.slow
def test_twin_samples_both_count_and_a_crash_fails_only_its_row(many):
    images = many.evaluation["image"]
    images[1:20], images[-1] = images[0], 7
    np.savez(many.path / "evaluation.npz", image=images)
    config = many.config(row(name="crashes"), row(name="spared", samples=20, target="chip2"))
    crashed, spared = npucore.compare(config, many.out, jobs=2).results
    assert (crashed.stage, crashed.error) == ("run", "the worker crashed (exit code 7).")
    assert "last words" in (many.out / "crashes.log").read_text()
    assert (spared.status, spared.samples) == ("ok", 20)


def test_a_bad_address_is_named_before_any_work(workspace):
    for address in ("", "nonsense://x"):
        with pytest.raises(npucore.InputError, match="--scheduler"):
            npucore.compare(workspace.config(), workspace.out, scheduler=address)
    assert not workspace.out.exists()


class LoopbackCluster:
    """Each worker has a folder and a cache of its own."""

    def __init__(self, folder, **variables):
        self.folder, self.processes = folder, {}
        file = folder / "scheduler.json"
        self.start("scheduler", "scheduler", "--port", "0", "--scheduler-file", file, **variables)
        wait_for(lambda: file.exists() and file.read_text().endswith("}"))
        self.address = json.loads(file.read_text())["address"]

    def start(self, name, *arguments, **variables):
        (home := self.folder / name).mkdir(parents=True)
        variables |= {"NPUCORE_CACHE_DIR": str(home), "DIARIST_HOST": name, "TMPDIR": str(home)}
        local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        self.processes[name] = subprocess.Popen(
            [sys.executable, "-m", "dask", *arguments, *local], cwd=home, env=os.environ | variables
        )

    def add_worker(self, name, *arguments, **variables):
        self.start(
            name, "worker", self.address, "--nthreads=1", "--no-nanny", *arguments, **variables
        )

    def wait(self, workers):
        with Client(self.address) as client:
            client.wait_for_workers(workers, timeout=90)
            return client.list_datasets()

    def close(self):
        for process in self.processes.values():
            with suppress(OSError):
                process.kill()
            process.wait()


@pytest.fixture
def cluster(tmp_path, faulty_plugins):
    with closing(LoopbackCluster(tmp_path / "cluster")) as cluster:
        yield cluster


@pytest.mark.slow
def test_a_scheduler_without_npucore_is_named_before_any_work(workspace, tmp_path):
    (tmp_path / "npucore.py").write_text("raise ModuleNotFoundError('No module named npucore')")
    with (
        closing(LoopbackCluster(tmp_path / "cluster", PYTHONPATH=str(tmp_path))) as cluster,
        pytest.raises(npucore.UnavailableError, match=r"No module named.* on the scheduler too"),
    ):
        npucore.compare(workspace.config(), workspace.out, scheduler=cluster.address)
    assert not (workspace.out / "ort").exists()


@pytest.mark.slow
def test_a_killed_client_leaves_no_bundle_on_the_scheduler(many, cluster):
    cluster.add_worker("one")
    config = many.config(row(1), verify=False)
    process = start(many, "compare", config, "--out", "out", "--scheduler", cluster.address)
    with Client(cluster.address) as client:
        client.publish_dataset(b"somebody's", name="other")
        wait_for(lambda: diary(many, "run"))
        assert len(client.list_datasets()) > 1
        stop(process, "kill")
        wait_for(lambda: list(client.list_datasets()) == ["other"])


@pytest.mark.slow
def test_a_worker_is_killed_and_no_sample_is_lost_or_counted_twice(many, cluster):
    cluster.add_worker("doomed")
    cluster.add_worker("survivor", "--resources", "CHIP2=1", DIARIST_CHIP="chip2")
    cluster.wait(2)
    on_chip2 = row(name="declared", target="chip2", execute_on=None)
    rows = row(0.2), on_chip2, row(name="nowhere", execute_on="device")
    config = many.config("ort", *rows, verify=False)
    command = [*COMMAND, "compare", config, "--out", many.out, "--scheduler", cluster.address]
    process = subprocess.Popen(command)
    wait_for(lambda: Counter(entry["host"] for entry in diary(many, "run"))["doomed"] >= 3)
    cluster.processes["doomed"].kill()
    assert process.wait() == 3

    report = json.loads((many.out / "report.json").read_text())["results"]
    host, simulated, declared, nowhere = report
    assert [r["executed_on"] for r in report] == ["host", "vendor_simulator", "device", None]
    assert (host["latency"]["source"], declared["latency"]["source"]) == ("measured", "measured")
    assert nowhere["status"] == "unavailable"
    assert "--resources chip1=1" in nowhere["error"]
    runs = diary(many, "run")
    assert {entry["host"] for entry in runs if entry["on"] == "device"} == {"survivor"}
    assert {entry["host"] for entry in runs} == {"doomed", "survivor"}
    assert "run" not in (many.path / "diary").read_text().partition('"time"')[2]
    for entry in diary(many, "open"):
        assert entry["host"] is None or entry["path"].startswith(
            str(cluster.folder / entry["host"])
        )
    assert len(list(cluster.folder.glob("survivor/*/received-*/index.json"))) == 2
    assert cluster.wait(1) == ()

    (expected,) = alone(many, many.config(row())).results
    for found in (simulated, declared):
        assert (found["samples"], found["metrics"]) == (SAMPLES, expected.metrics)


@pytest.mark.slow
@pytest.mark.usefixtures("qualcomm")
def test_qualcomms_simulator_gives_the_same_report_on_a_cluster(workspace, cluster):
    cluster.add_worker("one")
    simulated = {"backend": "qnn", "execute_on": "vendor_simulator"}
    config = workspace.config(simulated, {"backend": "snpe", "target": "sm8250"})
    remote = npucore.compare(config, workspace.out, scheduler=cluster.address)
    assert [r.executed_on for r in remote.results] == ["vendor_simulator", "emulator"]
    assert len(list(cluster.folder.glob("one/*/received-*/index.json"))) == 2
    assert scores(remote) == scores(alone(workspace, config))
