"""This module finds an installed CANN toolkit, and maps its tools' messages to remedies."""

import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from npucore.sdk import Tool, UnavailableError, file_digest
from npucore_ascend.options import AscendOptions

_VARIABLES = ("ASCEND_HOME_PATH", "ASCEND_TOOLKIT_HOME")
_USUAL_ROOTS = ("/usr/local/Ascend/cann", "/usr/local/Ascend/ascend-toolkit/latest")

REMEDIES = {
    r"E19010|E16002|E13010|No parser is registered": (
        "CANN has no parser for this operator at this opset. Replace it, or register your own."
    ),
    r"E16005": "The model imports more than one opset. List your operators in options.custom_ops.",
    r"EZ0501|E10501": "The operator has no registered definition. Install its operator package.",
    r"EZ300[23]": (
        "No kernel takes this operator's types or shapes on this chip. Try another precision for "
        "the node, and check that the chip's operator package is installed."
    ),
    r"E10052|E10034": "atc refuses the AIPP settings. Fuse fewer preprocess steps.",
    r"E100(18|19|31|3[5-9]|40)": "atc refuses the gears. Give 2 to 100 different ones.",
    r"E100(02|11|49)|E11005": "An input's shape is wrong or missing. Check shapes.",
    r"E10016|E11017": "A name in a flag is not in the model. Please report this.",
    r"E100(09|47|56)": "Two flags exclude each other. Check the row's options.",
    r"E1000[13]|E10054": "A flag's value is refused. Check that this CANN knows the target.",
    r"EC0010|E40020|No module named": "atc lacks a Python module. Install CANN's dependencies.",
    r"E20007|E40021": "atc failed inside a fusion or a kernel. Try a newer CANN.",
    r"E1[39]00[01]": "atc cannot use a path. Set TMPDIR to one of letters and digits.",
    r"EL0004": "atc ran out of memory.",
    r"E19999|EZ9999": "An internal error: see the logs under ~/ascend/log.",
}


@dataclass(frozen=True)
class Cann:
    """A Cann gives the tools of one installed toolkit."""

    root: Path

    @property
    def version(self) -> str:
        """Return the toolkit's version, or a digest of atc if no file states it."""
        files = (self.root / "version.cfg", *sorted(self.root.glob("*/version.info")))
        text = "\n".join(file.read_text(errors="replace") for file in files if file.is_file())
        if found := re.search(r"\d+\.\d+[\w.]*", text):
            return found[0]
        return f"of unknown version, {file_digest(self.root / 'bin' / 'atc')[:12]}"

    def tool(self, name: str, **variables: str) -> Tool | None:
        """Return the tool, ready to run with these added variables, or None if it is missing."""
        folders = f"{self.root / 'bin'}{os.pathsep}{self._environment['PATH']}"
        path = shutil.which(name, path=folders)
        return Tool([path], env=self._environment | variables, remedies=REMEDIES) if path else None

    @cached_property
    def _environment(self) -> dict[str, str]:
        """Return our environment, after the toolkit's own script has added to it."""
        scripts = (self.root / "set_env.sh", self.root.parent / "set_env.sh")
        script = next(filter(Path.is_file, scripts), None)
        if script is None:
            return dict(os.environ)
        command = ["bash", "-c", 'source "$0" >&2; env -0', str(script)]
        listing = os.fsdecode(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
        entries = (entry.partition("=") for entry in listing.split("\0") if entry)
        return {name: value for name, _, value in entries}


def find_cann(options: AscendOptions) -> Cann | None:
    """Return the toolkit to use, or None. Raise UnavailableError if a named one is missing."""
    if options.toolchain == "script":
        return None
    roots = [Path(os.environ[name]) for name in _VARIABLES if os.environ.get(name)]
    if atc := shutil.which("atc"):
        roots.append(Path(atc).parent.parent)
    roots = [options.cann_root] if options.cann_root else [*roots, *map(Path, _USUAL_ROOTS)]
    found = next((Cann(root) for root in roots if (root / "bin" / "atc").is_file()), None)
    if found is None and (options.cann_root or options.toolchain == "cann"):
        raise UnavailableError(
            "CANN's atc was not found. Source the toolkit's set_env.sh, or set options.cann_root."
        )
    return found
