"""A backend for a chip unlike HTP, which needs no change to the core.

It has symmetric int16, 64-bit biases, free block scales and channels last, and its kernels refuse
any other integers. It reads no QDQ.
"""

import pickle

import numpy as np

from npucore import sdk

RULES = sdk.TargetRules(
    precisions=frozenset({"w8a8", "w8a16", "w4a16"}),
    schemes={
        8: sdk.Scheme(activations="signed"),
        16: sdk.Scheme(activations="symmetric", bias_bits=64, block_scales="free"),
    },
    block_sizes=frozenset({16}),
    constraints=lambda node, bits: sdk.Constraint(inputs_like_output=node.op_type == "Concat"),
)


def centred(tensor, array):
    if tensor.dtype not in {"int8", "int16"} or (
        tensor.dtype == "int16" and any(tensor.encoding.zero_point)
    ):
        raise sdk.BackendError(f"no kernel takes {tensor.name} as {tensor.encoding}.")
    return array.astype(np.int64) - tensor.encoding.zero_point[0]


def real(tensor, array):
    return array if tensor.encoding is None else centred(tensor, array) * tensor.encoding.scale[0]


def layer(operation, x, weights, bias=None):
    data, kernel = operation.inputs[:2]
    x = centred(data, x)
    if kernel.block_scales is not None:
        blocks = len(kernel.block_scales)
        sums = np.einsum(
            "nbi,bio->nbo", x.reshape(len(x), blocks, -1), weights.reshape(blocks, 16, -1)
        )
        return (sums * kernel.block_scales).sum(1) * data.encoding.scale[0]
    if operation.op_type == "Conv":
        x = np.lib.stride_tricks.sliding_window_view(x, weights.shape[1:3], (1, 2))
        sums = np.einsum("nhwcyx,oyxc->nhwo", x, weights)
    else:
        sums = x @ (weights.T if operation.attributes.get("transB") else weights)
    if bias is not None:
        assert bias.dtype == {"int8": np.int32, "int16": np.int64}[data.dtype]
        sums += bias
    return sums * data.encoding.scale[0] * np.array(kernel.encoding.scale)


def compute(operation, *arrays):
    """Integers that only move stay integers. Any other result is real, and is then rounded."""
    (result,), attributes = operation.outputs, operation.attributes
    if operation.op_type in {"Concat", "Reshape", "Transpose"}:
        moved = [tensor for tensor in operation.inputs if tensor.dtype != "int64"]
        assert {tensor.encoding for tensor in moved} == {result.encoding}
        if operation.op_type == "Concat":
            return np.concatenate(arrays, attributes["axis"])
        return (
            arrays[0].transpose(attributes.get("perm", range(arrays[0].ndim))).reshape(result.shape)
        )
    if operation.op_type in {"Conv", "Gemm", "MatMul"}:
        values = layer(operation, *arrays)
    else:
        values = {
            "Add": np.add,
            "Convert": np.asarray,
            "GlobalAveragePool": lambda x: x.mean((1, 2), keepdims=True),
            "Relu": lambda x: x.clip(0),
        }[operation.op_type](*map(real, operation.inputs, arrays))
    return (result.encoding.quantize(values) if result.encoding else values).astype(result.dtype)


class Stages:
    def compile(self, quantized, folder):
        graph = sdk.channels_last(sdk.integer_graph(quantized))
        (folder / "graph.pickle").write_bytes(pickle.dumps(graph))
        placement = sdk.Placement.all_on("npu", quantized.source)
        return sdk.Compiled(files=("graph.pickle",), processor="npu", placement=placement)

    def open(self, bundle):
        graph = pickle.loads((bundle.path / "graph.pickle").read_bytes())

        def run(sample):
            known = {tensor: sample[tensor.name] for tensor in graph.inputs}
            for operation in graph.operations:
                arrays = [known.get(tensor, tensor.content) for tensor in operation.inputs]
                known[operation.outputs[0]] = compute(operation, *arrays)
            return {tensor.name: known[tensor] for tensor in graph.outputs}

        where = sdk.Execution(executed_on="vendor_simulator", processor="npu", description="micro")
        return sdk.FunctionSession(run, where)


class Micro(sdk.Backend):
    api_version = 1
    executes_on = ("vendor_simulator",)

    def rules(self, row):
        return RULES

    @sdk.hookimpl
    def npucore_compiler(self):
        return Stages()

    @sdk.hookimpl
    def npucore_runtime(self):
        return Stages()
