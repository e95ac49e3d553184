"""This module writes the two JSON files through which the SDK's tools take HTP's options."""

import json
from pathlib import Path

from npucore_qualcomm.sdk.installation import host_library, is_older
from npucore_qualcomm.target.options import QualcommRow, soc_of, vtcm_mb_of

HTP_EXTENSIONS = "QnnHtpNetRunExtensions"
_OUTER, _INNER = "backend_extensions.json", "htp_config.json"


def write_htp_config(
    row: QualcommRow, graph: str, sdk_version: str, folder: Path, *, on_phone: bool = False
) -> str:
    """Write the files into `folder`, and return the name to give to `--config_file`."""
    soc, options = soc_of(row), row.options
    extension = f"lib{HTP_EXTENSIONS}.so" if on_phone else host_library(HTP_EXTENSIONS)
    graph_options = {
        "graph_names": [graph],
        "vtcm_mb": vtcm_mb_of(row),
        "O": options.optimization_level,
    }
    if soc.fp16:
        graph_options["fp16_relaxed_precision"] = 1
    device = {
        # The new name came at some point before 2.25, which still takes the old one.
        "soc_id" if is_older(sdk_version, (2, 25)) else "soc_model": soc.soc_model,
        "dsp_arch": f"v{soc.arch}",
        "pd_session": "unsigned",
        "cores": [{"core_id": 0, "perf_profile": options.performance_mode}],
    }
    graphs = graph_options if is_older(sdk_version, (2, 17)) else [graph_options]
    inner = {"graphs": graphs, "devices": [device]}
    outer = {"backend_extensions": {"shared_library_path": extension, "config_file_path": _INNER}}
    for name, content in ((_INNER, inner), (_OUTER, outer)):
        (folder / name).write_text(json.dumps(content, indent=2))
    return _OUTER
