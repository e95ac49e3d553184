"""Define the `yolo` step, which reads each kind of head that Ultralytics exports."""

from npucore.contracts.operators import Scene
from npucore.contracts.tensors import Sample
from npucore.domains.vision.boxes import DETECTION_NAMES
from npucore.domains.vision.decode_boxes import run_as_onnx
from npucore.domains.vision.postprocess import YoloFormat

_EXTRAS = {"detect": (), "segment": ("masks",), "pose": ("keypoints",), "obb": ("angles",)}


class Yolo(YoloFormat):
    """Decodes the head and suppresses overlaps. The host runs the very graph that is exported."""

    @property
    def result_names(self) -> tuple[str, ...]:
        """Return the names of the step's results."""
        return *DETECTION_NAMES, *_EXTRAS[self.task]

    def __call__(self, tensors: Sample, scene: Scene) -> Sample:
        results = run_as_onnx("yolo", self, tensors, scene.geometry.size)
        return dict(zip(self.result_names, results, strict=True))
