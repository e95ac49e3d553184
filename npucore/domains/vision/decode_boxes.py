"""Run the `decode_boxes` step on the host."""

from functools import cache
from typing import Any

from npucore.contracts.operators import Postprocess, Scene, Size
from npucore.contracts.tensors import Array, Sample, TensorSpec
from npucore.domains.vision.postprocess import BoxFormat
from npucore.graph.sessions import cpu_session


class DecodeBoxes(BoxFormat):
    """Gives `boxes` [1, N, 4] in the network's pixels, and `scores` [1, N, classes].

    The host runs the decoder's ONNX form, so it computes the same as a fused model does.
    """

    def __call__(self, tensors: Sample, scene: Scene) -> Sample:
        results = run_as_onnx("decode_boxes", self, tensors, scene.geometry.size)
        return dict(zip(("boxes", "scores"), results, strict=True))


def run_as_onnx(label: str, step: Postprocess, tensors: Sample, size: Size) -> list[Array]:
    """Return the results of a step's ONNX form."""
    specs = (TensorSpec(name=n, dtype=a.dtype.name, shape=a.shape) for n, a in tensors.items())
    session = _session(label, step, tuple(specs), size)
    return list(session.run(None, {v.name: tensors[v.name] for v in session.get_inputs()}))


@cache
def _session(label: str, step: Postprocess, specs: tuple[TensorSpec, ...], size: Size) -> Any:
    import onnx_ir as ir  # ONNX is slow to import.

    from npucore.domains.vision.onnx_steps import postprocess_model

    model = postprocess_model({label: step}, specs, size)
    return cpu_session(ir.to_proto(model).SerializeToString(), threads=1)
