"""Frames through a loaded bundle, and `bench`."""

import itertools
import json
import threading
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import npucore
from npucore.host.prefetch import prefetched
from support.pictures import noise
from support.waiting import wait_for
from support.workspace import Workspace


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    workspace = Workspace(tmp_path_factory.mktemp("streams"))
    steps = {
        "preprocess": [{"resize": [8, 8]}, {"normalize": {"std": 255}}],
        "postprocess": "softmax",
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NPUCORE_CACHE_DIR", str(workspace.path / "cache"))
        npucore.build(workspace.config(**steps), workspace.out)
    return workspace.out / "ort"


@given(st.lists(st.integers(), max_size=12), st.integers(1, 4))
def test_items_come_in_order_and_never_too_far_ahead(items, ahead):
    made = []
    source = (made.append(item) or item for item in items)
    for taken, item in enumerate(prefetched(source, ahead), 1):
        time.sleep(0.0005)
        assert item == items[taken - 1]
        assert len(made) <= taken + ahead
    assert made == items


def test_the_next_frame_is_read_meanwhile_and_leaving_early_ends_the_thread(bundle):
    read = []
    frames = (read.append(n) or noise(8, 8, n) for n in itertools.count())
    with npucore.open_bundle(bundle) as model:
        results = model.stream(frames, ahead=3)
        next(results)
        wait_for(lambda: len(read) == 4)
        results.close()
        wait_for(lambda: all(t.name != "npucore-prefetch" for t in threading.enumerate()))
    assert len(read) == 4
    with pytest.raises(npucore.InputError, match="closed"):
        model.process(noise(8, 8))


def test_a_camera_may_refill_its_buffer_and_frames_may_take_any_form(bundle, tmp_path):
    def camera():
        buffer = np.empty((8, 8, 3), np.uint8)
        for seed in range(20):
            buffer[:] = noise(8, 8, seed)
            yield buffer

    Image.fromarray(noise(8, 8)).save(tmp_path / "a.png")
    prepared = {"image": noise(8, 8).transpose(2, 0, 1) / np.float32(255)}
    with npucore.open_bundle(bundle) as model:
        expected = [model.process(noise(8, 8, seed)) for seed in range(20)]
        np.testing.assert_equal(list(model.stream(camera())), expected)
        np.testing.assert_equal(
            list(model.stream([tmp_path / "a.png", prepared])), expected[:1] * 2
        )
    assert len({next(iter(results.values())).tobytes() for results in expected}) > 15


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (None, "frame 3: is NoneType"),
        (np.zeros((3, 8, 8), np.float32), r"frame 3: float32 \[3, 8, 8\], but an image is uint8"),
        (np.zeros((8, 8, 4), np.uint8), "frame 3: uint8"),
        ({"image": np.full((1, 3, 8, 8), np.nan)}, "frame 3: .*NaN"),
        ("absent.png", "absent.png: No such file"),
    ],
)
def test_an_error_comes_at_its_own_frame(frame, message, bundle):
    with npucore.open_bundle(bundle) as model:
        results = model.stream([*[noise(8, 8)] * 3, frame, noise(8, 8)], ahead=8)
        assert len(list(itertools.islice(results, 3))) == 3
        with pytest.raises(npucore.InputError, match=message):
            next(results)


def test_the_sources_own_error_is_passed_on(bundle):
    def camera():
        yield noise(8, 8)
        raise ConnectionError("unplugged")

    with npucore.open_bundle(bundle) as model:
        next(results := model.stream(camera()))
        with pytest.raises(ConnectionError, match="unplugged"):
            next(results)


@pytest.mark.slow
def test_bench_times_every_step_of_a_host(bundle, workspace):
    Image.fromarray(noise(600, 600)).save(workspace.path / "a.png")
    done = workspace.cli("bench", bundle, "--input", "a.png", "--runs", 7, "--json")
    result = json.loads(done.stdout)
    steps = {step["step"]: step["ms"] for step in result["steps"]}
    assert list(steps) == ["decode", "resize", "normalize", "network", "softmax"]
    assert (result["executed_on"], result["frame"]["runs"], result["warnings"]) == ("host", 7, [])
    assert 0 < sum(steps.values()) < 7 * result["frame"]["p99_ms"]
    assert min(result[key] for key in ("cold_load_ms", "cached_load_ms", "frames_per_second")) > 0
    assert "random values" in workspace.cli("bench", bundle, "--runs", 2).stdout
    (workspace.path / "b.png").write_text("no image")
    with pytest.raises(npucore.InputError, match=r"b\.png: not an image"):
        npucore.bench(bundle, workspace.path / "b.png")


def test_bench_never_times_an_emulator(workspace):
    npucore.build(workspace.config("ascend"), workspace.out)
    result = npucore.bench(workspace.out / "ascend")
    assert (result.executed_on, result.latency.source, result.steps) == (
        "emulator",
        "predicted",
        (),
    )
    assert {result.cold_load_ms, result.cached_load_ms, result.frame, result.frames_per_second} == {
        None
    }
