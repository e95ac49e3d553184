"""pyACL. Calls return codes, misuse raises, and what is still held at exit is recorded.

STAND_IN_ACL_FAULT=rt.malloc:2 makes the second call of that function fail.
"""

import base64
import ctypes
import itertools
import json
import os
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
from ascend_model import aipp_frame_bytes, run_aipp, run_deploy

rt, mdl = SimpleNamespace(), SimpleNamespace()
live, counts = {}, Counter()
_numbers = itertools.count(1)
_GEAR = "ascend_mbatch_shape_data"


def _call(space, gives_value=False):
    def register(work):
        def call(*arguments):
            name = f"{'rt' if space is rt else 'mdl'}.{work.__name__}"
            counts[name] += 1
            if os.environ.get("STAND_IN_ACL_FAULT") == f"{name}:{counts[name]}":
                return (0, 207001) if gives_value else 507011
            result = work(*arguments)
            return result if isinstance(result, tuple) or not gives_value else (result, 0)

        setattr(space, work.__name__, call)

    return register


def _hold(kind, handle=None, **facts):
    handle = handle or next(_numbers)
    live[handle] = SimpleNamespace(kind=kind, **facts)
    return handle


def _get(kind, handle):
    assert live[handle].kind == kind
    return live[handle]


def _releaser(kind):
    def release(handle):
        assert not any(getattr(held, "queue", None) for held in live.values()), "work is queued"
        _get(kind, handle)
        del live[handle]
        return 0

    return release


rt.free, rt.free_host = _releaser("device memory"), _releaser("pinned memory")
rt.destroy_context, rt.destroy_stream = _releaser("context"), _releaser("stream")
mdl.unload, mdl.destroy_desc = _releaser("model"), _releaser("description")
mdl.destroy_dataset, destroy_data_buffer = _releaser("dataset"), _releaser("buffer")
rt.reset_device = lambda device: _releaser("device")(f"device {device}")
rt.get_device_count = lambda: (int(bool(get_soc_name())), 0)
mdl.create_desc = lambda: _hold("description")
mdl.create_dataset = lambda: _hold("dataset", buffers=[])
mdl.get_num_inputs = lambda handle: len(live[handle].model.input_sizes)
mdl.get_num_outputs = lambda handle: len(live[handle].model.output_sizes)
mdl.get_input_size_by_index = lambda handle, at: live[handle].model.input_sizes[at]
mdl.get_output_size_by_index = lambda handle, at: live[handle].model.output_sizes[at]


def init():
    counts["init"] += 1
    return 0 if counts["init"] == 1 else 100002


def finalize():
    record = {"tool": "acl", "leaked": [held.kind for held in live.values()], "counts": counts}
    with Path(os.environ["STAND_IN_CALLS"]).open("a") as calls:
        print(json.dumps(record), file=calls)
    return 0


def get_soc_name():
    return os.environ.get("STAND_IN_CARD", "")


def create_data_buffer(address, size):
    assert size <= len(_get("device memory", address).memory)
    return _hold("buffer", memory=live[address].memory)


@_call(rt)
def set_device(device):
    assert counts["init"]
    return 107001 if device else _hold("device", f"device {device}") and 0


@_call(rt, True)
def create_context(device):
    _get("device", f"device {device}")
    return _hold("context")


@_call(rt)
def set_context(context):
    return _get("context", context) and 0


@_call(rt, True)
def create_stream():
    return _hold("stream", queue=[])


@_call(rt, True)
def malloc(size, policy):
    assert size > 0
    assert policy in {0, 1, 2}
    # No real address, so that reading device memory from the host would crash.
    return _hold("device memory", memory=np.full(size, 0xAB, np.uint8))


@_call(rt, True)
def malloc_host(size):
    block = ctypes.create_string_buffer(size)
    return _hold("pinned memory", ctypes.addressof(block), memory=np.frombuffer(block, np.uint8))


@_call(rt)
def memcpy_async(to, most, source, count, kind, stream):
    kinds = ["device memory", "pinned memory"][:: {1: 1, 2: -1}[kind]]
    target, origin = _get(kinds[0], to).memory, _get(kinds[1], source).memory
    assert count <= min(most, len(origin))
    _get("stream", stream).queue.append(lambda: np.copyto(target[:count], origin[:count]))
    return 0


@_call(rt)
def stream_status():
    return 0


def _synchronize(stream):
    """The queue is drained even if the call then fails."""
    queue = _get("stream", stream).queue
    while queue:
        queue.pop(0)()
    return rt.stream_status()


rt.synchronize_stream = _synchronize


@_call(mdl, True)
def load_from_file(path):
    content = json.loads(Path(path).read_bytes()[256:])
    if content["soc"] != get_soc_name():
        return 0, 507008
    graph = onnx.load_from_string(base64.b64decode(content.pop("onnx")))
    model = live[handle := _hold("model", graph=graph, **content)]
    model.gear = max(model.gears, default=[])
    zeros = {name: np.zeros(shape, dtype) for name, shape, dtype in _inputs(model)}
    sizes = [aipp_frame_bytes(model.aipp)] if model.aipp else [a.nbytes for a in zeros.values()]
    model.input_sizes = [*sizes, 16] if model.gears else sizes
    model.output_sizes = [array.nbytes for array in run_deploy(graph, zeros)]
    return handle


def _inputs(model):
    for value in model.graph.graph.input:
        tensor, gear = value.type.tensor_type, iter(model.gear)
        shape = [dim.dim_value or next(gear) for dim in tensor.shape.dim]
        yield value.name, shape, onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)


@_call(mdl)
def get_desc(description, model):
    _get("description", description).model = _get("model", model)
    return 0


@_call(mdl, True)
def add_dataset_buffer(dataset, buffer):
    _get("dataset", dataset).buffers.append(_get("buffer", buffer).memory)
    return dataset


@_call(mdl, True)
def get_input_index_by_name(description, name):
    model = _get("description", description).model
    return len(model.input_sizes) - 1 if name == _GEAR and model.gears else (0, 100000)


def _set_gear(model, dataset, index, *gear):
    model = _get("model", model)
    if list(gear) not in model.gears or index != len(_get("dataset", dataset).buffers) - 1:
        return 100000
    model.gear = gear
    return 0


mdl.set_dynamic_batch_size = mdl.set_dynamic_hw_size = _set_gear


@_call(mdl)
def execute_async(model, inputs, outputs, stream):
    model = _get("model", model)
    inputs, outputs = _get("dataset", inputs).buffers, _get("dataset", outputs).buffers
    if [len(memory) for memory in inputs + outputs] != model.input_sizes + model.output_sizes:
        return 100000

    def work():
        feeds = {
            name: run_aipp(model.aipp, memory) if model.aipp else np.ndarray(shape, dtype, memory)
            for (name, shape, dtype), memory in zip(_inputs(model), inputs, strict=False)
        }
        for memory, array in zip(outputs, run_deploy(model.graph, feeds), strict=True):
            memory[: array.nbytes] = np.frombuffer(array.tobytes(), np.uint8)

    _get("stream", stream).queue.append(work)
    return 0
