"""What a stand-in tool passes on in place of a vendor's file: a JSON note that can be run."""

import base64
import json
import re
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

_FUNCTIONS_FIELD = b"\xca\x01"


def load(path):
    return json.loads(Path(path).read_text())


def save(model, path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(json.dumps(model))


def session_of(model, libraries=()):
    """An op package's library is an ONNX function here, which is appended to the protobuf."""
    content = base64.b64decode(model["onnx"])
    for function in (Path(library).read_bytes() for library in libraries):
        content += (
            _FUNCTIONS_FIELD + bytes([len(function) & 127 | 128, len(function) >> 7]) + function
        )
    return onnxruntime.InferenceSession(content)


def convert(source, overrides, libraries, *, swaps, renames):
    content = Path(source).read_bytes()
    if content[1] > 8:
        sys.exit("Encountered Error: the model's IR version is newer than this onnx")
    if b"\x22\x03Det" in content:
        sys.exit("Encountered Error: No translation registered for op type onnx_det.")
    model = {"onnx": base64.b64encode(content).decode(), "encodings": {}, "is_quantized": False}
    session = session_of(model, libraries)
    for side, tensors in (("inputs", session.get_inputs()), ("outputs", session.get_outputs())):
        model[side] = [
            {
                "source": t.name,
                "name": re.sub(r"^(?=\d)", "_", re.sub(r"\W+", "_", t.name)) if renames else t.name,
                "is_swapped": (swapped := swaps and len(t.shape) == 4),
                "dims": [t.shape[axis] for axis in (0, 2, 3, 1)] if swapped else t.shape,
                "dtype": t.type[7:-1].replace("float", "float32"),
            }
            for t in tensors
        ]
    if overrides:
        sections = load(overrides)
        model["overrides"] = sections["activation_encodings"]
        model["weight_overrides"] = sections["param_encodings"]
        for name, entries in (
            sections["activation_encodings"] | sections["param_encodings"]
        ).items():
            if name.encode() not in content or not isinstance(entries, list):
                sys.exit(f"Encountered Error: bad override for {name}")
            if any(entry.get("offset", 0) > 0 for entry in entries):
                sys.exit(f"Encountered Error: the offset of {name} is positive")
    return model


def read_inputs(model, input_list, *, needs_absolute=False):
    for line in Path(input_list).read_text().splitlines():
        if line.startswith("%"):
            continue
        files, sample = dict(field.split(":=") for field in line.split(" ")), {}
        for tensor in model["inputs"]:
            if needs_absolute and not Path(files[tensor["name"]]).is_absolute():
                sys.exit("Encountered Error: calibration paths must be absolute")
            values = np.fromfile(files[tensor["name"]], np.float32)
            if values.size != np.prod(tensor["dims"]):
                sys.exit("the file size should match the tensor extent")
            values = values.reshape(tensor["dims"]).astype(tensor["dtype"])
            sample[tensor["source"]] = (
                values.transpose(0, 3, 1, 2) if tensor["is_swapped"] else values
            )
        yield sample


def quantize(model, samples, libraries, options):
    """Round the weights, biases, inputs and outputs as the flags say. Each default is 8 bits."""
    session = session_of(model, libraries)
    names = [tensor["source"] for tensor in model["outputs"]]
    seen = [s | dict(zip(names, session.run(names, s), strict=True)) for s in samples]
    bits = int(options.act_bits or 8)
    for name in seen[0] if seen else ():
        values = np.stack([sample[name] for sample in seen])
        if values.dtype.kind == "f":
            low, high = min(float(values.min()), 0), max(float(values.max()), 0)
            scale = (high - low) / (2**bits - 1)
            encoding = {"bitwidth": bits, "scale": scale, "offset": round(low / scale)}
            model["encodings"][name] = [encoding]
    takes_overrides = options.override_params is not False
    if takes_overrides:
        model["encodings"] |= model.get("overrides", {})
    _round_constants(model, options, model.get("weight_overrides", {}) if takes_overrides else {})
    model["is_quantized"] = True


def _round_constants(model, options, overrides):
    source = onnx.load_from_string(base64.b64decode(model["onnx"]))
    constants = {tensor.name: tensor for tensor in source.graph.initializer}
    per_channel = {
        "Conv": options.use_per_channel_quantization or options.axis_quant,
        "Gemm": options.use_per_row_quantization,
    }
    for node in source.graph.node:
        widths = (options.weight_bits, options.bias_bits) if node.op_type in per_channel else ()
        for name, bits in zip(node.input[1:], widths, strict=False):
            values = onnx.numpy_helper.to_array(constants[name])
            is_per_channel = per_channel[node.op_type] and values.ndim > 1
            if name in overrides:
                bits, is_per_channel = overrides[name][0]["bitwidth"], len(overrides[name]) > 1
            axes = tuple(range(1, values.ndim)) if is_per_channel else None
            peak = np.abs(values).max(axes, keepdims=True).astype(np.float64)
            scale = np.maximum(peak, 1e-30) / (2 ** (int(bits or 8) - 1) - 1)
            rounded = (np.rint(values / scale) * scale).astype(np.float32)
            constants[name].CopyFrom(onnx.numpy_helper.from_array(rounded, name))
    model["onnx"] = base64.b64encode(source.SerializeToString()).decode()


def run(model, session, sample):
    def rounded(name, values):
        (grid,) = model["encodings"].get(name, [{}])
        if "scale" not in grid:
            return values
        steps = np.clip(
            np.rint(values / grid["scale"]) - grid["offset"], 0, 2 ** grid["bitwidth"] - 1
        )
        return ((steps + grid["offset"]) * grid["scale"]).astype(np.float32)

    feeds = {name: np.ascontiguousarray(rounded(name, values)) for name, values in sample.items()}
    for tensor in model["outputs"]:
        values = rounded(tensor["source"], session.run([tensor["source"]], feeds)[0])
        yield tensor["name"], (values.transpose(0, 2, 3, 1) if tensor["is_swapped"] else values)
