"""Makes a bundle of a context binary or a DLC that someone else compiled."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from npucore.sdk import BackendError, Compiled, TensorSpec
from npucore_qualcomm.formats.dlc import read_dlc
from npucore_qualcomm.formats.tensor_binding import Deployed, VendorTensor, bind_both
from npucore_qualcomm.native.appbuilder import describe_binary
from npucore_qualcomm.target.options import QualcommRow, processor_of, soc_of


def describe_file(
    path: Path,
    inputs: Sequence[TensorSpec],
    outputs: Sequence[TensorSpec],
    *,
    if_unclear: bool | None,
) -> Deployed:
    """Read a vendor's file, and bind its tensors to the user's."""
    tensors: tuple[Sequence[VendorTensor], Sequence[VendorTensor]]
    if path.suffix.lower() == ".dlc":
        dlc = read_dlc(path)
        deployed = Deployed(
            kind="dlc", toolchain="foreign", sdk_version=dlc.converter, graph=dlc.graph
        )
        tensors = dlc.inputs, dlc.outputs
    else:
        binary = describe_binary(path)
        if len(binary.graphs) != 1 or not binary.is_htp:
            raise BackendError("npucore runs context binaries that hold one graph for HTP.")
        graph = binary.graphs[0]
        deployed = Deployed(
            kind="context",
            toolchain="foreign",
            sdk_version=binary.build,
            graph=graph.name,
            arch=binary.arch,
            vtcm_mb=graph.vtcm_mb,
        )
        tensors = graph.inputs, graph.outputs
    fed, read = bind_both((inputs, outputs), tensors, if_unclear=if_unclear)
    return deployed.model_copy(
        update={"file": path.name, "inputs": tuple(fed), "outputs": tuple(read)}
    )


class Adopting:
    def __init__(self, row: QualcommRow) -> None:
        self.row = row

    def adopt(
        self, file: Path, inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec], folder: Path
    ) -> Compiled:
        row, layout = self.row, self.row.options.precompiled_layout
        copy = folder / ("model.dlc" if file.suffix.lower() == ".dlc" else "model.bin")
        shutil.copyfile(file, copy)
        try:
            deployed = describe_file(copy, inputs, outputs, if_unclear=layout and layout == "nhwc")
        except BackendError as error:
            raise type(error)(f"{file}: {error}") from error
        if deployed.arch not in {0, soc_of(row).arch}:
            raise BackendError(
                f"{file} is for HTP v{deployed.arch}, and {row.target} has v{soc_of(row).arch}. "
                "Set target to the chip that it was built for."
            )
        swapped = [b.user.name for b in (*deployed.inputs, *deployed.outputs) if b.is_swapped]
        return Compiled(
            files=(copy.name,),
            processor=processor_of(row),
            placement=None,
            details=deployed.model_dump(mode="json"),
            warnings=tuple(
                f'"{name}" is channels-last in the file, and is transposed.' for name in swapped
            ),
        )
