"""Define the stages of a `litert` row."""

import shutil
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path

from npucore import sdk
from npucore_litert.interpreter import LiteRtSession, details_of, missing_kernels, ports_of
from npucore_litert.micro_check import check_in_micro
from npucore_litert.options import Kernels, LiteRtOptions
from npucore_litert.writer import SIGNATURE, Subgraph, lower, serialised

FILE = "model.tflite"
_HALVES = (
    "LiteRT stores float16 weights, and its CPU computes in float32, so an accelerator's float16 "
    "can be less accurate than this row."
)
_USAGE = """\
LiteRT opens the file as it is. Its signature `{signature}` has the tensors by name:

```python
from ai_edge_litert.interpreter import Interpreter

run = Interpreter("model/{file}").get_signature_runner("{signature}")
outputs = run(**inputs)  # In the file's own types and layouts.
```"""


class LiteRtStages:
    """The Converter, the Compiler and the Runtime of a `litert` row."""

    def __init__(self, options: LiteRtOptions) -> None:
        self._options = options
        self._title = f"LiteRT {version('ai-edge-litert')}"

    def convert(self, model: sdk.Model, folder: Path) -> sdk.Model:
        return model

    def check(self, quantized: sdk.Quantized) -> sdk.Review:
        return sdk.Review.of(quantized, self._title, self._refused(lower(quantized)))

    def compile(self, quantized: sdk.Quantized, folder: Path) -> sdk.Compiled:
        return self.compile_variants({SIGNATURE: quantized}, folder)[SIGNATURE]

    def compile_variants(
        self, variants: Mapping[str, sdk.Quantized], folder: Path
    ) -> Mapping[str, sdk.Compiled]:
        subgraphs = {name: lower(quantized) for name, quantized in variants.items()}
        for subgraph in subgraphs.values():
            for node, reason in self._refused(subgraph).items():
                raise sdk.BackendError(f'"{node}" was given more bits, but {reason}')
        (folder / FILE).write_bytes(serialised(subgraphs))
        results = {}
        for name, subgraph in subgraphs.items():
            samples = variants[name].samples
            costs, warnings = check_in_micro(subgraph, samples) if self._options.micro else ({}, [])
            if "fp16" in variants[name].plan.precisions.values():
                warnings.append(_HALVES)
            results[name] = sdk.Compiled(
                files=(FILE,),
                processor="cpu",
                placement=sdk.Placement.all_on("cpu", variants[name].source),
                details=details_of(subgraph, name),
                costs=costs,
                warnings=tuple(warnings),
            )
        return results

    def export(self, bundle: sdk.Bundle, folder: Path) -> sdk.Exported:
        details = bundle.manifest.compiled.details
        shutil.copyfile(bundle.path / FILE, folder / FILE)
        inputs, outputs = ports_of(details)
        return sdk.Exported(
            file=FILE,
            runs_with="LiteRT",
            inputs=inputs,
            outputs=outputs,
            quantized_io=True,
            usage=_USAGE.format(file=FILE, signature=details["signature"]),
        )

    def open(self, bundle: sdk.Bundle) -> sdk.Session:
        kernels, threads = self._options.kernels, self._options.threads or sdk.usable_cores()
        description = f"{self._title}, {kernels} kernels, on a host with {sdk.cpu_name()}"
        execution = sdk.Execution(executed_on="host", processor="cpu", description=description)
        details = bundle.manifest.compiled.details
        return LiteRtSession(bundle.path / FILE, details, execution, kernels, threads)

    def _refused(self, subgraph: Subgraph) -> dict[str, str]:
        # XNNPACK leaves to the builtin kernels whatever it does not take.
        kernels: Kernels = "reference" if self._options.kernels == "reference" else "builtin"
        return {**missing_kernels(subgraph, kernels), **subgraph.refused}
