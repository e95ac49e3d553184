"""A second reader of runtime.json, in Python, for the parts that run on a CPU."""

import json

import numpy as np
import onnxruntime

import npucore
from npucore.contracts.seals import seal_of


def exported_from(config, folder, **options):
    """Build a config of one row and export it. Return the bundle and the export's folder."""
    (row,) = npucore.build(config, folder / "out").results
    assert row.error is None, row.error
    npucore.export(folder / "out" / row.bundle, folder / "app", **options)
    return folder / "out" / row.bundle, folder / "app"


def description_of(folder):
    return json.loads((folder / "model" / "runtime.json").read_bytes())


def edit_description(folder, change):
    """Change runtime.json, and seal it again."""
    description = description_of(folder)
    change(description)
    description["seal"] = seal_of(description)
    (folder / "model/runtime.json").write_text(json.dumps(description))


def run_exported(
    folder, inputs, stages=("preprocess", "network", "postprocess"), build=0, variant=None
):
    """The last stage's outputs by name. Every tensor must be as it is described."""
    tensors = dict(inputs)
    whole = description_of(folder)["builds"][build]
    holder = {each["name"]: each for each in whole["variants"]}[variant] if variant else whole
    chosen = [stage for stage in holder["stages"] if stage["name"] in stages]

    def checked(described):
        array = tensors[described["name"]]
        sizes = zip(described["shape"], array.shape, strict=True)
        assert array.dtype == described["dtype"], described
        assert all(size in {None, actual} for size, actual in sizes), described
        return array

    for stage in chosen:
        tensors = {tensor["name"]: checked(tensor) for tensor in stage["inputs"]}
        for state in (tie["input"] for tie in stage.get("state", ())):
            zeros = np.zeros(state["shape"], np.float32)
            tensors[state["name"]] = quantized(zeros, state) if state["encoding"] else zeros
        for part in stage["parts"]:
            options = onnxruntime.SessionOptions()
            for key, value in part["config"].items():
                options.add_session_config_entry(key, value)
            session = onnxruntime.InferenceSession(folder / "model" / part["file"], options)
            feeds = {port["name_in_file"]: checked(port) for port in part["inputs"]}
            results = session.run([port["name_in_file"] for port in part["outputs"]], feeds)
            tensors |= {
                p["name"]: np.asarray(r) for p, r in zip(part["outputs"], results, strict=True)
            }
        tensors = {tensor["name"]: checked(tensor) for tensor in stage["outputs"]}
    return tensors


def quantized(array, tensor):
    """The integers that an application would compute for a tensor with an encoding."""
    (scale,), (zero_point,) = tensor["encoding"]["scale"], tensor["encoding"]["zero_point"]
    limits = np.iinfo(tensor["dtype"])
    steps = np.rint(array / np.float32(scale)) + zero_point
    return steps.clip(limits.min, limits.max).astype(tensor["dtype"])


def dequantized(array, tensor):
    (scale,), (zero_point,) = tensor["encoding"]["scale"], tensor["encoding"]["zero_point"]
    return (array.astype(np.float32) - zero_point) * np.float32(scale)
