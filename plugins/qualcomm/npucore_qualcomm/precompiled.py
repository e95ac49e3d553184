"""This module makes a bundle of a context binary or a DLC that someone else compiled."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from npucore.sdk import BackendError, Bundle, Compiled, Exported, TensorSpec
from npucore_qualcomm.formats.dlc import Dlc, read_dlc
from npucore_qualcomm.formats.tensor_binding import CompiledDetails, bind_both
from npucore_qualcomm.native.appbuilder import describe_binary
from npucore_qualcomm.native.c_api import GraphFacts
from npucore_qualcomm.target.options import QualcommRow, processor_of, soc_of


def describe_file(
    path: Path,
    inputs: Sequence[TensorSpec],
    outputs: Sequence[TensorSpec],
    *,
    assume_nhwc: bool | None,
) -> CompiledDetails:
    """Return what a vendor's file says about itself, with its tensors bound to the user's."""
    graph: Dlc | GraphFacts
    if path.suffix.lower() == ".dlc":
        graph = read_dlc(path)
        compiled = CompiledDetails(kind="dlc", sdk_version=graph.converter, graph=graph.graph)
    else:
        binary = describe_binary(path)
        if len(binary.graphs) != 1 or not binary.is_htp:
            raise BackendError("npucore runs context binaries that hold one graph for HTP.")
        (graph,) = binary.graphs
        compiled = CompiledDetails(kind="context", sdk_version=binary.build, graph=graph.name)
        compiled.arch, compiled.vtcm_mb = binary.arch, graph.vtcm_mb
    compiled.file = path.name
    compiled.inputs, compiled.outputs = bind_both(
        (inputs, outputs), (graph.inputs, graph.outputs), assume_nhwc=assume_nhwc
    )
    return compiled


class QualcommCompiler:
    """This base gives each Qualcomm compiler its row, and lets it adopt and export files."""

    def __init__(self, row: QualcommRow) -> None:
        self.row = row

    def export(self, bundle: Bundle, folder: Path) -> Exported:
        from npucore_qualcomm.exporting import export_compiled  # ONNX is slow to import.

        return export_compiled(self.row, bundle, folder)

    def adopt(
        self, file: Path, inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec], folder: Path
    ) -> Compiled:
        row = self.row
        assume_nhwc = {"nhwc": True, "model": False, None: None}[row.options.precompiled_layout]
        copy = folder / ("model.dlc" if file.suffix.lower() == ".dlc" else "model.bin")
        shutil.copyfile(file, copy)
        try:
            compiled = describe_file(copy, inputs, outputs, assume_nhwc=assume_nhwc)
        except BackendError as error:
            raise type(error)(f"{file}: {error}") from error
        if compiled.arch not in {0, soc_of(row).arch}:
            raise BackendError(
                f"{file} is for HTP v{compiled.arch}, and {row.target} has v{soc_of(row).arch}. "
                "Set target to the chip that it was built for."
            )
        swapped = [b.user.name for b in (*compiled.inputs, *compiled.outputs) if b.is_swapped]
        warnings = [f'"{n}" is channels-last in the file, so it is transposed.' for n in swapped]
        return Compiled(
            files=(copy.name,),
            processor=processor_of(row),
            placement=None,
            details=compiled.model_dump(mode="json"),
            warnings=tuple(warnings),
        )
