"""Write docs/reference/operators.md from ONNX's own operator tests, run through each backend.

Usage: python scripts/operator_table.py BACKEND...

The columns of the backends that are not named stay as they are.
"""

import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from pathlib import Path

import npucore

PAGE = Path(__file__).parents[1] / "docs/reference/operators.md"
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
| **fails** | A case gave an error that names no refusal, or less than 45 dB. |

`qnn` and `snpe` ran on Qualcomm's simulator. `ascend` shows what CANN's parsers take and our
emulator, and not atc. `ethosu` has only integers, so it is calibrated on each case and held to
30 dB, on the reference kernels. `rknn` ran on Rockchip's simulator, with the cases of the older
ONNX that its toolkit needs, and "no" mostly means that it leaves the operator to the board's CPU.

"""


def cell(statuses: list[str]) -> str:
    """Return the table's word for the results of one operator's cases."""
    if "fail" in statuses:
        return "**fails**"
    passed = statuses.count("pass")
    return {0: "no", len(statuses): "yes"}.get(passed, f"{passed} of {len(statuses)}")


def read_columns() -> dict[str, dict[str, str]]:
    """Return each backend's word for each operator, as the page has them now."""
    lines = PAGE.read_text(encoding="utf-8").splitlines()
    start = next(at for at, line in enumerate(lines) if line.startswith("| Operator |"))
    heading, _, *rows = (line.strip("| ").split(" | ") for line in lines[start:])
    return {name: {row[0]: row[at] for row in rows} for at, name in enumerate(heading) if at}


def main(*backends: str) -> None:
    with ThreadPoolExecutor(2) as pool:
        runs = list(
            pool.map(lambda name: npucore.plugin_test(name, checks=["onnx_cases"]), backends)
        )
    columns = read_columns()
    for run in runs:
        found = defaultdict(list)
        for outcome in run.results:
            found[outcome.subject.split()[0]].append(outcome.status)
            if outcome.status == "unavailable":
                sys.exit(f"{run.backend} is unavailable: {outcome.detail}")
            if outcome.status == "fail":
                print(run.backend, outcome.subject, outcome.detail[:200].replace("\n", " "))
        columns[run.backend] = {operator: cell(statuses) for operator, statuses in found.items()}
    lines = [f"| Operator | {' | '.join(columns)} |", "|---" * (len(columns) + 1) + "|"]
    for operator in sorted({operator for column in columns.values() for operator in column}):
        words = (column.get(operator, "-") for column in columns.values())
        lines.append(f"| {operator} | {' | '.join(words)} |")
    text = INTRODUCTION.format(onnx=version("onnx")) + "\n".join(lines) + "\n"
    PAGE.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
