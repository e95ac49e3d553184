import numpy as np
import onnx_ir as ir
import pytest

import npucore
from npucore.graph import partition
from support.models import parse, rows_of, run_onnx, samples_for
from support.stages import normalised


@pytest.mark.usefixtures("faulty_plugins")
def test_a_cut_keeps_a_fused_group_whole(workspace):
    config = workspace.config({"backend": "faulty", "cuts": "/stem/Conv"})
    (row,) = npucore.compare(config, workspace.out).results
    assert row.placement.fallback == ("/pool", "/flatten", "/head/Gemm")
    assert row.placement.crossing_bytes == 8 * 8 * 8 * 4
    assert row.metrics["sqnr_db"] > 30
    with npucore.open_bundle(workspace.out / "faulty") as bundle:
        assert "the rest by ONNX Runtime" in bundle.execution.description
    with pytest.raises(npucore.InputError, match='Did you mean "/pool"'):
        npucore.check(workspace.config({"backend": "faulty", "cuts": ["/poool"]}))


@pytest.mark.parametrize("seed", range(12))
def test_any_split_computes_the_whole(seed, tmp_path):
    random = np.random.default_rng(seed)
    tensors, nodes = ["x"], []
    for index in range(10):
        step = random.choice(["MatMul ({0}, w)", "Add ({0}, {1})", "Relu ({0})"])
        nodes.append(
            f"[n{index}] t{index} = " + str(step).format(tensors[-1], random.choice(tensors))
        )
        tensors.append(f"t{index}")
    model = parse(
        f"(float[2,4] x) => (float[2,4] t9, float[2,4] t4) {{ {' '.join(nodes)} }}", w=(4, 4)
    )
    whole = ir.load(normalised(model, tmp_path).model.path)
    for_cpu = set(random.choice([node.name for node in whole.graph], 3))
    pieces = partition.split(whole.graph, for_cpu, {"MatMul", "Add"})

    assert for_cpu <= {node.name for piece in pieces if piece.on_cpu for node in piece.nodes}
    assert sum(len(piece.nodes) for piece in pieces) == len(whole.graph)
    (known,) = samples = rows_of(samples_for(model, 1))
    expected = run_onnx(model, samples)
    for piece in pieces:
        part = ir.to_proto(partition.extract(whole, piece, pieces))
        assert len(part.graph.node) == len(piece.nodes)
        outputs = run_onnx(part, [{value.name: known[value.name] for value in piece.inputs}])
        known |= {name: array[0] for name, array in outputs.items()}
    for name, array in expected.items():
        np.testing.assert_array_equal(known[name], array[0])
