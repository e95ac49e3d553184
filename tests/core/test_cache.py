"""The cache's size, what leaves it first, and what never leaves it."""

import json
import subprocess
import sys
from dataclasses import fields

import numpy as np
import pytest

import npucore
from npucore.contracts.plan import BIN_CENTRES, TensorStatistics
from npucore.host.cache import Cache
from npucore.host.cache_folder import parse_limit
from npucore.host.digests import digest
from npucore.quant.statistics.files import read_statistics, write_statistics

HOLDER = """
import sys
from npucore.host.cache import Cache
def produce(folder):
    (folder / "half").write_text("half")
    print(held.path, flush=True)
    sys.stdin.readline()
held = Cache().fetch("bundle", "a" * 64, lambda folder: (folder / "file").write_text("held"))
made = Cache().fetch("bundle", "b" * 64, produce)
print((held.path / "file").read_text(), (made.path / "half").read_text())
"""
CHURN = """
import random, sys
from npucore.host.cache import Cache
generator = random.Random(sys.argv[1])
for _ in range(40):
    key = generator.choice("abc") * 64
    entry = Cache().fetch("bundle", key, lambda folder: (folder / "file").write_text(key))
    for _ in range(20):
        assert (entry.path / "file").read_text() == key
"""


def store(name, size=100_000):
    entry = Cache().fetch("bundle", digest(name), lambda f: (f / name).write_bytes(bytes(size)))
    return entry.was_cached


def stored(cache_folder):
    return sorted(path.name for path in cache_folder.glob("*/bundle-*/content/*"))


@pytest.mark.windows
def test_the_least_recently_used_entries_leave_first(cache_folder, monkeypatch):
    monkeypatch.setenv("NPUCORE_CACHE_LIMIT", "350 kB")
    assert [store(name) for name in "abca"] == [False, False, False, True]
    store("d")
    assert stored(cache_folder) == ["a", "c", "d"]
    status = npucore.cache("prune", limit="250kB")
    assert stored(cache_folder) == ["a", "d"]
    on_disk = sum(f.stat().st_size for f in cache_folder.rglob("*") if f.is_file())
    assert (status.entries, status.removed_entries, status.size_bytes) == (2, 1, on_disk)
    assert status.bytes_by_kind == {"bundle": on_disk}


def test_one_long_run_trims_others_entries_as_it_goes_and_keeps_its_own(cache_folder, monkeypatch):
    store("old")
    monkeypatch.setenv("NPUCORE_CACHE_LIMIT", "250kB")
    cache = Cache()
    for name, expected in [("a", ["a", "old"]), ("b", ["a", "b"]), ("c", ["a", "b", "c"])]:
        cache.fetch("bundle", digest(name), lambda f, n=name: (f / n).write_bytes(bytes(100_000)))
        assert stored(cache_folder) == expected


@pytest.mark.slow
@pytest.mark.parametrize("is_killed", [False, True])
@pytest.mark.windows
def test_what_a_running_process_uses_or_makes_stays_until_it_ends(is_killed, cache_folder):
    store("idle")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", HOLDER], **pipes) as holder:
        assert holder.stdout.readline()
        status = npucore.cache("clear")
        assert (status.removed_entries, status.entries, status.entries_in_use) == (1, 1, 1)
        if is_killed:
            holder.kill()
        else:
            assert holder.communicate("\n")[0].split() == ["held", "half"]
    assert npucore.cache("clear").size_bytes == 0
    assert {path.name for path in cache_folder.rglob("*")} <= {
        "npucore-entries",
        "leases",
        "all.lock",
    }


@pytest.mark.slow
def test_runs_that_trim_each_others_entries_never_lose_one_in_use(monkeypatch):
    monkeypatch.setenv("NPUCORE_CACHE_LIMIT", "0")
    runs = [subprocess.Popen([sys.executable, "-c", CHURN, seed]) for seed in "12"]
    while any(run.poll() is None for run in runs):
        npucore.cache("clear")
    assert [run.returncode for run in runs] == [0, 0]


def test_an_opened_model_keeps_its_bundle(workspace, cache_folder):
    entry = {"model": workspace.path / "model.onnx", "backend": "ort"}
    config = {"models": {"net": entry}, "quantization": {"precision": "fp32"}}
    with npucore.open_models(config) as models:
        assert npucore.cache("clear").entries_in_use
        assert "model.onnx" in stored(cache_folder)
    del models
    assert npucore.cache("clear").entries == 0


@pytest.mark.windows
def test_the_users_files_in_the_cache_folder_stay(cache_folder):
    store("a")
    hexadecimal = "0123456789abcdef" * 2
    names = [f"bundle-{hexadecimal}/x", "mine.txt", "npucore-entries/mine.lock"]
    names += [f"npucore-entries/{n}" for n in ("my-work/x", "my-work.partial/x", "leases/my.lock")]
    names.append(f"npucore-entries/photo-{hexadecimal}")
    for name in names:
        (cache_folder / name).parent.mkdir(exist_ok=True)
        (cache_folder / name).write_text("mine")
    assert npucore.cache("clear").removed_entries == 1
    store("b")
    assert [(cache_folder / name).read_text() for name in names] == ["mine"] * len(names)


@pytest.mark.slow
def test_the_command_shows_and_clears_and_a_build_works_with_no_room(workspace, monkeypatch):
    assert npucore.cache().entries == 0
    monkeypatch.setenv("NPUCORE_CACHE_LIMIT", "0")
    assert npucore.compare(workspace.config(), workspace.out).exit_code == 0
    size = npucore.cache().size_bytes
    assert "statistics" in workspace.cli("cache").stdout
    cleared = json.loads(workspace.cli("cache", "clear", "--json").stdout)
    assert (cleared["removed_bytes"], cleared["size_bytes"]) == (size, 0)
    assert size > 0


def test_sizes_need_a_unit():
    given = ["1.5GB", " 2 GiB ", "500m", "0", "None", "12B", "1T"]
    sizes = [1_500_000_000, 2 << 30, 500_000_000, 0, None, 12, 10**12]
    assert [parse_limit(text, "limit") for text in given] == sizes
    for text in ("10", "1,5GB", "-1GB", "GB", "5 GB please", "50%", "nan"):
        with pytest.raises(npucore.InputError, match="is not a size"):
            parse_limit(text, "limit")
    with pytest.raises(npucore.InputError, match='Did you mean "prune"'):
        npucore.cache("prun")


@pytest.mark.parametrize("count", [0, 1, 300])
def test_statistics_are_stored_exactly_and_in_little_room(count, tmp_path):
    generator, statistics = np.random.default_rng(0), {}
    for index in range(count):
        low, high = np.sort(generator.normal(size=(2, 1 + index % 12)).astype(np.float32), axis=0)
        counts = np.zeros(len(BIN_CENTRES), np.uint32)
        counts[generator.integers(0, len(counts), 100)] = generator.integers(1, 9, 100)
        counts[index] = 2**32 - 1
        statistics[f"t{index}"] = TensorStatistics(
            axis=index % 2 or None,
            channel_low=low,
            channel_high=high,
            counts=counts,
            headroom=generator.random(),
            least_peak=[None, np.inf, 0.1][index % 3],
            is_whole=index % 5 == 0,
        )
    write_statistics(statistics, tmp_path)
    assert sum(file.stat().st_size for file in tmp_path.iterdir()) < 2000 + 500 * count
    found = read_statistics(tmp_path)
    assert list(found) == list(statistics)
    for name, expected in statistics.items():
        for key in (field.name for field in fields(expected)):
            actual = getattr(found[name], key)
            np.testing.assert_array_equal(actual, getattr(expected, key), strict=True)
