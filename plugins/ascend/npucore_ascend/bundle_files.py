"""The files of an Ascend bundle, and what its manifest remembers about them."""

from pydantic import BaseModel

DEPLOY, AIPP, KEEP, SCRIPT = "deploy.onnx", "aipp.cfg", "keep_dtype.cfg", "build.sh"


class Deployed(BaseModel, frozen=True):
    om: str = ""
    """Empty if atc has not run."""
    precision_mode: str = "fp16"
    float32_nodes: tuple[str, ...] = ()
    batch_gear: int = 0
    image_gear: tuple[int, ...] = ()
    fusion_passes: dict[str, int] = {}
    """How often each of atc's passes took effect."""
    nodes: tuple[str, ...] = ()
