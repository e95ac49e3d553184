"""Asks an SDK's converter which operators it lacks."""

import re
import tempfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from npucore.sdk import BackendError, Quantized, Verdict, follow_log
from npucore_qualcomm.sdk.installation import Sdk
from npucore_qualcomm.sdk.workdir import SOURCE, Bench
from npucore_qualcomm.target.options import QualcommRow

_NO_TRANSLATION = re.compile(r"No translation registered for op type (?:onnx_)?(\w+)")


def dry_run(sdk: Sdk, tool: str) -> Callable[[Quantized, QualcommRow], Mapping[str, Verdict]]:
    def judge(quantized: Quantized, row: QualcommRow) -> Mapping[str, Verdict]:
        custom_ops = [op for package in row.options.op_packages for op in package.operators]
        printed = follow_log()
        with tempfile.TemporaryDirectory(dir=Path.cwd()) as scratch:
            bench = Bench(sdk, Path(scratch, "bench"), quantized, custom_ops)
            if not bench.flag(tool, "--dry_run"):
                return {}
            # Only a named operator counts. The build reports any other fault, in its context.
            with suppress(BackendError):
                bench.run(
                    tool, bench.need(tool, "--input_network", "--model_path"), SOURCE, "--dry_run"
                )
        lacking = {name.casefold() for name in _NO_TRANSLATION.findall(printed())}
        return {
            node: Verdict(
                node=node,
                op_type=op_type,
                status="unsupported",
                source=f"{tool} {sdk.version}",
                reason="The converter has no translation for it.",
                remedy="Replace it, or give it in options.op_packages.",
            )
            for node, op_type in quantized.source.nodes.items()
            if op_type.casefold() in lacking and op_type not in custom_ops
        }

    return judge
