"""Export an image model from its timm or Hugging Face folder, with PyTorch's ONNX exporter."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from npucore.contracts.errors import BackendError
from npucore.contracts.tensors import Array, Sample
from npucore.host.json_files import read_json_object
from npucore.importers.extras import require
from npucore.importers.pytorch import OPSET

IMAGE_INPUT = "pixel_values"
_USUAL_SIDE = 224


def is_image_model(path: Path) -> bool:
    """Return True for a folder with the weights and the preprocessing of an image model."""
    if not (path / "config.json").is_file() or not any(path.glob("*.safetensors")):
        return False
    processor = path / "preprocessor_config.json"
    has_images = processor.is_file() and {"size", "image_mean"} & read_json_object(processor).keys()
    return bool(has_images) or "pretrained_cfg" in read_json_object(path / "config.json")


class ImageModelFolder:
    """Reads safetensors, and runs no code that the folder brings."""

    def takes(self, path: Path) -> bool:
        """Return whether `path` is such a folder."""
        return is_image_model(path)

    def convert(
        self, path: Path, shapes: Mapping[str, Sequence[int]], onnx: Path
    ) -> Callable[[Sample], Sequence[Array]]:
        """Write `onnx`, and return a function that runs the model in PyTorch."""
        torch, _ = require("torch", "torch", "onnxscript")
        config = read_json_object(path / "config.json")
        size = config.get("pretrained_cfg", {}).get("input_size")
        side = config.get("image_size") or _USUAL_SIDE
        example = torch.zeros(*shapes.get(IMAGE_INPUT, [1, *(size or [3, side, side])]))
        model = (_of_timm(path) if size else _of_transformers(path, config)).eval()

        def outputs_of(pixels: Any) -> dict[str, Any]:
            results = model(pixels)
            if torch.is_tensor(results):
                return {"logits": results}
            tensors = {name: one for name, one in results.items() if torch.is_tensor(one)}
            heads = {name: one for name, one in tensors.items() if "hidden_state" not in name}
            return heads if "logits" in heads else tensors

        wrapper = torch.nn.Module()
        wrapper.model, wrapper.forward = model, lambda pixels: tuple(outputs_of(pixels).values())
        names = {"input_names": [IMAGE_INPUT], "output_names": list(outputs_of(example))}
        settings = {"opset_version": OPSET, "dynamo": True, "verbose": False}
        torch.onnx.export(wrapper.eval(), (example,), **names, **settings).save(onnx)
        return lambda sample: [
            result.detach().numpy() for result in wrapper(torch.from_numpy(sample[IMAGE_INPUT]))
        ]


def _of_timm(path: Path) -> Any:
    (timm,) = require("timm", "timm")
    return timm.create_model(f"local-dir:{path}", pretrained=True, exportable=True)


def _of_transformers(path: Path, config: Mapping[str, Any]) -> Any:
    (transformers,) = require("transformers", "transformers")
    name = next(iter(config.get("architectures") or ["AutoModel"]))
    if not hasattr(transformers, name):
        raise BackendError(f'transformers has no "{name}". Update it, or export to ONNX yourself.')
    kind = getattr(transformers, name)
    return kind.from_pretrained(path, use_safetensors=True, attn_implementation="eager").float()
