"""Every vendor tool gets exactly the command line that `command_lines/` lists.

Each file there is for one SDK version. A section starts with "# " and a row of a config, and goes
on with the commands for that row. A row that is to run on a device also lists the commands that
run and time it, and the settings files that the tools were given.
"""

import json
import re
import sys
from itertools import takewhile
from pathlib import Path

import pytest
import yaml

import npucore

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the stand-ins are Linux scripts")

# Folders are temporary, and a model on the phone is named after its digest.
VARYING_PATH = re.compile(r"(^|=)/.*/([0-9a-f]{16}\b|tmp\w+$)?")


def sections():
    for path in sorted(Path(__file__).with_name("command_lines").glob("*.txt")):
        for section in path.read_text().strip().split("\n\n"):
            heading, *commands = section.splitlines()
            row = yaml.safe_load(heading.removeprefix("# "))
            # The first row of each file is quick to check. The rest add up to a minute.
            marks = [] if path.read_text().startswith(heading + "\n") else [pytest.mark.slow]
            name = "-".join([path.stem, *re.findall(r": ([\w.]+)", heading)])
            yield pytest.param(path.stem, row, commands, id=name, marks=marks)


def commands_for(sdk, row, workspace, stand_ins):
    on_device = row.get("execute_on") == "device"
    if sdk == "cann":
        stand_ins.cann("Ascend310P3" if on_device else None)
    else:
        stand_ins.sdk(sdk.removeprefix("qualcomm-"))
        if on_device:
            stand_ins.attach(row.get("target", "sm8650"), A1="device")
    command = npucore.compare if on_device else npucore.build
    (result,) = command(workspace.config(row, verify=False), workspace.out).results
    lines = []
    for call in stand_ins.calls():
        if not call["tool"].startswith(("adb", "acl")):
            words = [VARYING_PATH.sub(r"\1.../", word) for word in call["arguments"]]
            lines.append(" ".join([call["tool"], *words]))
        if "htp" in call:
            lines.append(f"  with {json.dumps(call['htp'])}")
    if not on_device:  # A row with the vendor's quantizer is then scored on the simulator.
        lines = list(takewhile(lambda line: "-net-run " not in line, lines))
    return [*lines, f"refused: {result.error}"] if result.error else lines


@pytest.mark.slow
@pytest.mark.parametrize(("sdk", "row", "expected"), list(sections()))
def test_each_tool_gets_its_exact_command_line(sdk, row, expected, workspace, stand_ins):
    assert commands_for(sdk, row, workspace, stand_ins) == expected
