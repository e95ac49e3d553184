"""Convert PyTorch's exported programs with PyTorch's ONNX exporter."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from npucore.contracts.tensors import Array, Sample
from npucore.importers.extras import require

OPSET = 18  # This is the oldest opset that the exporter writes without converting.


class ExportedProgram:
    """Reads the files that `torch.export.save` writes."""

    def takes(self, path: Path) -> bool:
        """Return whether `path` is a .pt2 file."""
        return path.suffix.lower() == ".pt2"

    def convert(
        self, path: Path, shapes: Mapping[str, Sequence[int]], onnx: Path
    ) -> Callable[[Sample], Sequence[Array]]:
        """Write `onnx`, and return a function that runs the program in PyTorch."""
        torch, _, trees = require("torch", "torch", "onnxscript", "torch.utils._pytree")
        program = torch.export.load(path)
        torch.onnx.export(program, opset_version=OPSET, dynamo=True, verbose=False).save(onnx)

        def run(sample: Sample) -> Sequence[Array]:
            tensors = [torch.from_numpy(array) for array in sample.values()]
            arguments, keywords = trees.tree_unflatten(tensors, program.call_spec.in_spec)
            results = trees.tree_leaves(program.module()(*arguments, **keywords))
            return [result.detach().numpy() for result in results if torch.is_tensor(result)]

        return run


def save_module(module: Any, example: Any, path: Path) -> None:
    """Save `module` as a program in evaluation mode, and leave it in the mode that it had."""
    (torch,) = require("torch", "torch")
    examples = example if isinstance(example, list | tuple) else [example]
    modes = {part: part.training for part in module.modules()}
    try:
        program = torch.export.export(module.eval(), tuple(map(torch.as_tensor, examples)))
    finally:
        for part, was_training in modes.items():
            part.training = was_training
    torch.export.save(program, path)
