"""A second reader of runtime.json, in Python, for the parts that run on a CPU."""

import json

import numpy as np
import onnxruntime

import npucore
from npucore.contracts.operators import Geometry
from npucore.contracts.seals import seal_of
from npucore.domains.vision import preprocess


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

    scaling, made = whole.get("scaling"), {}
    if scaling and chosen[0] == holder["stages"][0]:
        first = chosen[0]["inputs"][0]
        made = scaled(scaling, tensors[first["name"]][0])
        tensors[first["name"]] = np.zeros(first["shape"], np.uint8)
    for stage in chosen:
        tensors = {tensor["name"]: checked(tensor) for tensor in stage["inputs"]} | made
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
        made = {name: array for name, array in made.items() if array.dtype == np.float64}
    return tensors


def scaled(scaling, frame):
    """The two tensors that the runtime makes of a frame, here by the host's own steps."""
    output, fit, crop = scaling["output"], scaling["fit"], scaling["crop"]
    if scaling["layout"] != "nhwc":
        colours = scaling["yuv_weights"], scaling["yuv_black"]
        matrix = next(name for name, one in preprocess.YUV_MATRICES.items() if one == colours)
        kind = {"nv12": preprocess.Nv12, "nv21": preprocess.Nv21}[scaling["layout"]]
        frame = kind(size=(len(frame) * 2 // 3, frame.shape[1]), matrix=matrix)(frame)
    steps, kept = [], output["shape"][1:3]
    filters = {key: scaling[key] for key in ("interpolation", "matches")}
    if fit == "letterbox":
        steps.append(preprocess.Letterbox(size=kept, value=scaling["border"], **filters))
    elif fit:
        size = scaling["size"] if fit == "size" else scaling["size"][0]
        steps.append(preprocess.Resize(**{fit: size}, **filters))
    if crop == "corner":
        steps.append(
            preprocess.Crop(size=kept, top=scaling["corner"][0], left=scaling["corner"][1])
        )
    elif crop:
        steps.append(preprocess.CenterCrop(size=kept, rounding=crop))
    size = frame.shape[:2]
    geometry = Geometry(size)
    for step in steps:
        geometry, frame = geometry.then(step.place(frame.shape[:2])), step(frame)
    rows = [(*geometry.offset[::-1], 0), (*geometry.scale[::-1], 1), (*size[::-1], 0)]
    image = frame[None, ..., :: -1 if scaling["swaps_channels"] else 1]
    return {output["name"]: image, scaling["placement"]["name"]: np.array(rows, np.float64)}


def quantized(array, tensor):
    """The integers that an application would compute for a tensor with an encoding."""
    (scale,), (zero_point,) = tensor["encoding"]["scale"], tensor["encoding"]["zero_point"]
    limits = np.iinfo(tensor["dtype"])
    steps = np.rint(array / np.float32(scale)) + zero_point
    return steps.clip(limits.min, limits.max).astype(tensor["dtype"])


def dequantized(array, tensor):
    (scale,), (zero_point,) = tensor["encoding"]["scale"], tensor["encoding"]["zero_point"]
    return (array.astype(np.float32) - zero_point) * np.float32(scale)
