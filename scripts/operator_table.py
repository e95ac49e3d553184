"""This script writes docs/operators.md from ONNX's own operator tests, run through each backend.

Usage: python scripts/operator_table.py BACKEND...
"""

import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from pathlib import Path

import npucore

INTRODUCTION = """\
# Operators

This table comes from ONNX {onnx}'s own tests, with up to two cases for each operator. They run at
each backend's finest precision and default target, with weights, shapes and axes as constants.
`scripts/operator_table.py` writes this page, and `npucore plugin test NAME --check onnx_cases`
gives the reason for each result.

| Result | Meaning |
|---|---|
| yes | Every case ran, and matched the reference to 45 dB. |
| no | `check` refused every case. A case may have shapes or attributes that your model does not. |
| 1 of 2 | One case ran, and `check` refused the other. |
| **fails** | A case passed `check`, and then gave an error or less than 45 dB. |

`qnn` and `snpe` ran on Qualcomm's simulator. `ascend` shows CANN's list of parsers and our
emulator, and not atc. Tan's case comes so near a pole that float16 inputs alone miss 45 dB.

"""


def cell(statuses: list[str]) -> str:
    """Return the table's word for the results of one operator's cases."""
    if not statuses:
        return "-"
    if "fail" in statuses:
        return "**fails**"
    passed = statuses.count("pass")
    return {0: "no", len(statuses): "yes"}.get(passed, f"{passed} of {len(statuses)}")


def main(*backends: str) -> None:
    with ThreadPoolExecutor(2) as pool:
        runs = list(
            pool.map(lambda name: npucore.plugin_test(name, checks=["onnx_cases"]), backends)
        )
    found = defaultdict(lambda: defaultdict(list))
    for run in runs:
        for outcome in run.results:
            found[outcome.subject.split()[0]][run.backend].append(outcome.status)
            if outcome.status == "unavailable":
                sys.exit(f"{run.backend} is unavailable: {outcome.detail}")
            if outcome.status == "fail":
                print(run.backend, outcome.subject, outcome.detail[:200].replace("\n", " "))
    lines = [f"| Operator | {' | '.join(backends)} |", "|---" * (len(backends) + 1) + "|"]
    for operator, statuses in sorted(found.items()):
        lines.append(f"| {operator} | {' | '.join(cell(statuses[name]) for name in backends)} |")
    text = INTRODUCTION.format(onnx=version("onnx")) + "\n".join(lines) + "\n"
    (Path(__file__).parents[1] / "docs/operators.md").write_text(text)


if __name__ == "__main__":
    main(*sys.argv[1:])
