"""This script writes docs/operators.md from ONNX's own operator tests, run through each backend.

Usage: python scripts/operator_table.py BACKEND...
"""

import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from pathlib import Path

import npucore

WORDS = {"pass": "yes", "unsupported": "no", "fell_back": "CPU", "fail": "**fails**"}
INTRODUCTION = """\
# Operators

ONNX {onnx}'s own tests, up to two an operator, at each backend's finest precision
and default target. Weights, shapes and axes are constants.
`scripts/operator_table.py` writes this page, and
`npucore plugin test NAME --check onnx_cases` gives the reasons.

`no` is a refusal by `check`. `fails` passed `check`, and then gave an error or under 45 dB. Without
CANN, `ascend` shows its list of parsers and our emulator, not atc.

"""


def main(*backends: str) -> None:
    with ThreadPoolExecutor(2) as pool:
        runs = list(
            pool.map(lambda name: npucore.plugin_test(name, checks=["onnx_cases"]), backends)
        )
    found = defaultdict(lambda: defaultdict(list))
    for run in runs:
        for outcome in run.results:
            found[outcome.subject.split()[0]][run.backend].append(WORDS[outcome.status])
            if outcome.status == "fail":
                print(run.backend, outcome.subject, outcome.detail[:200].replace("\n", " "))
    alike = defaultdict(list)
    for operator, words in sorted(found.items()):
        cells = (", ".join(sorted(set(words[name]), reverse=True)) or "-" for name in backends)
        alike[" | ".join(cells)].append(operator)
    lines = [f"| {' | '.join(backends)} | Operators |", "|---" * (len(backends) + 1) + "|"]
    for cells, operators in sorted(alike.items(), key=lambda group: -len(group[1])):
        lines.append(f"| {cells} | {', '.join(operators)} |")
    text = INTRODUCTION.format(onnx=version("onnx")) + "\n".join(lines) + "\n"
    (Path(__file__).parents[1] / "docs/operators.md").write_text(text)


if __name__ == "__main__":
    main(*sys.argv[1:])
