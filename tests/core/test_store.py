"""A build keeps each form of the weights once, and notices when one is lost or changed."""

import shutil

import numpy as np
import onnx
import pytest

import npucore
from npucore.graph.files import read_onnx
from npucore.graph.storing import store_model
from support.models import parse, run_onnx

WIDTH = 256
FLOAT_BYTES = 2 * 4 * WIDTH**2


@pytest.fixture
def config(workspace):
    model = parse(
        f"""(float[1,{WIDTH}] x) => (float[1,{WIDTH}] y) {{
            a = MatMul (x, first) b = Tanh (a) y = MatMul (b, second) }}""",
        first=(WIDTH, WIDTH),
        second=(WIDTH, WIDTH),
    )
    return workspace.use(model).config(quantization={"precision": "w8a16"})


def weights_in(cache_folder):
    return sorted(cache_folder.glob("*/store/weights-*"))


@pytest.mark.windows
def test_a_cold_build_keeps_under_three_times_the_float_weights(config, workspace, cache_folder):
    assert npucore.build(config, workspace.out).exit_code == 0
    files = [*cache_folder.rglob("*"), *workspace.out.rglob("*")]
    models = [file for file in files if file.suffix in {".onnx", ".data"}]
    assert FLOAT_BYTES < sum(file.stat().st_size for file in models) < 3 * FLOAT_BYTES


def test_a_stored_graph_is_ordinary_onnx_and_an_edit_adds_no_weights(
    config, workspace, cache_folder
):
    stored = store_model(read_onnx(workspace.path / "model.onnx"))
    sample = {"x": np.ones((1, WIDTH), np.float32)}
    outputs = [
        run_onnx(model, [sample])["y"] for model in (onnx.load(stored.path), workspace.model)
    ]
    np.testing.assert_array_equal(*outputs)
    graph, before = read_onnx(stored.path), weights_in(cache_folder)
    graph.graph[1].op_type = "Relu"
    assert store_model(graph).digest != stored.digest
    assert weights_in(cache_folder) == before


@pytest.mark.slow
@pytest.mark.parametrize("accident", ["changed", "deleted", "moved"])
def test_a_build_is_right_whatever_became_of_the_store(
    accident, config, workspace, cache_folder, monkeypatch
):
    npucore.build(config, workspace.out)
    expected = (workspace.out / "ort/model.onnx").read_bytes()
    for bundle in cache_folder.glob("*/bundle-*/"):
        shutil.rmtree(bundle)
    for file in weights_in(cache_folder):
        if accident == "changed":
            file.write_bytes(bytes(file.stat().st_size))
        elif accident == "deleted":
            file.unlink()
    if accident == "moved":
        monkeypatch.setenv("NPUCORE_CACHE_DIR", str(cache_folder.rename(workspace.path / "é")))
    assert npucore.build(config, workspace.path / "again").exit_code == 0
    assert (workspace.path / "again/ort/model.onnx").read_bytes() == expected


@pytest.mark.slow
def test_clearing_the_cache_empties_the_store_of_our_own_files(config, workspace, cache_folder):
    npucore.build(config, workspace.out)
    assert npucore.cache().bytes_by_kind["weights"] > FLOAT_BYTES
    foreign = weights_in(cache_folder)[0].with_name("weights-mine.data")
    foreign.write_text("mine")
    assert npucore.cache("clear").size_bytes == 0
    assert list(foreign.parent.iterdir()) == [foreign]
