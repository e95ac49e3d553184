"""The two JSON files through which the SDK's tools take HTP's options."""

import json
from pathlib import Path

from npucore_qualcomm.sdk.installation import version_numbers
from npucore_qualcomm.target.options import QualcommRow, soc_of, vtcm_mb_of

_OUTER, _INNER = "backend_extensions.json", "htp_config.json"


def write_htp_config(
    row: QualcommRow, graph: str, sdk_version: str, extension: str, folder: Path
) -> str:
    """Returns the name for `--config_file`. `extension` is the library that reads the options."""
    soc, options = soc_of(row), row.options
    is_old = () < version_numbers(sdk_version) < (2, 17)
    graph_options = {
        "graph_names": [graph],
        "vtcm_mb": vtcm_mb_of(row),
        "O": options.optimization_level,
    }
    if soc.fp16:
        graph_options["fp16_relaxed_precision"] = 1
    device = {
        # The new name came at some point before 2.25, which still takes the old one.
        "soc_id" if () < version_numbers(sdk_version) < (2, 25) else "soc_model": soc.soc_model,
        "dsp_arch": f"v{soc.arch}",
        "pd_session": "unsigned",
        "cores": [{"core_id": 0, "perf_profile": options.performance_mode}],
    }
    inner = {"graphs": graph_options if is_old else [graph_options], "devices": [device]}
    outer = {"backend_extensions": {"shared_library_path": extension, "config_file_path": _INNER}}
    for name, content in ((_INNER, inner), (_OUTER, outer)):
        (folder / name).write_text(json.dumps(content, indent=2))
    return _OUTER
