"""This module asks an SDK's converter which operators it lacks."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from npucore.sdk import BackendError, Quantized, Verdict, follow_log
from npucore_qualcomm.sdk.installation import Sdk
from npucore_qualcomm.sdk.workdir import SOURCE, Workdir
from npucore_qualcomm.target.options import QualcommRow

_NO_TRANSLATION = re.compile(r"No translation registered for op type (?:onnx_)?(\w+)")


def check_with_converter(
    sdk: Sdk, tool: str, quantized: Quantized, row: QualcommRow
) -> Iterator[Verdict]:
    """Yield a refusal for each node whose operator the converter's dry run names."""
    custom_ops = row.options.custom_ops
    printed = follow_log()
    with tempfile.TemporaryDirectory(dir=Path.cwd()) as scratch:
        workdir = Workdir(sdk, Path(scratch, "workdir"), quantized, custom_ops)
        if not workdir.flag(tool, "--dry_run"):
            return
        # Only a named operator counts. The build reports any other fault, in its context.
        with suppress(BackendError):
            source_flag = workdir.need(tool, "--input_network", "--model_path")
            workdir.run(tool, source_flag, SOURCE, "--dry_run")
    lacking = {name.casefold() for name in _NO_TRANSLATION.findall(printed())}
    for node, op_type in quantized.source.nodes.items():
        if op_type.casefold() in lacking and op_type not in custom_ops:
            source = f"{tool} {sdk.version}"
            reason = "The converter has no translation for it."
            remedy = "Replace it, or give it in options.op_packages."
            yield Verdict.refusal(node, op_type, source=source, reason=reason, remedy=remedy)
