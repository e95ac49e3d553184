"""This module finds an installed Qualcomm SDK, which may be QAIRT, QNN or SNPE."""

import os
import re
import sys
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from npucore.sdk import BackendError, Tool, UnavailableError, file_digest
from npucore_qualcomm.sdk.error_hints import REMEDIES
from npucore_qualcomm.target.options import QualcommOptions

VARIABLES = ("QAIRT_SDK_ROOT", "QNN_SDK_ROOT", "SNPE_ROOT")
HOW_TO_POINT = f"Set options.sdk_root, or {', '.join(VARIABLES[:-1])} or {VARIABLES[-1]}."
_IS_WINDOWS = sys.platform == "win32"
HOST = "x86_64-windows-msvc" if _IS_WINDOWS else "x86_64-linux-clang"


def host_library(name: str) -> str:
    """Return the file name of a shared library on this system."""
    return f"{name}.dll" if _IS_WINDOWS else f"lib{name}.so"


def version_numbers(version: str) -> tuple[int, ...]:
    """Return the major and the minor version, or nothing if the text has none."""
    match = re.search(r"(\d+)\.(\d+)", version)
    return (int(match[1]), int(match[2])) if match else ()


def is_older(version: str, than: tuple[int, ...]) -> bool:
    """Return True if `version` is known, and comes before `than`."""
    return () < version_numbers(version) < than


@dataclass(frozen=True)
class Sdk:
    """An Sdk gives the tools and libraries of one installation."""

    root: Path
    options: QualcommOptions

    @cached_property
    def version(self) -> str:
        """Return the version in sdk.yaml. Older SDKs have it only in their folder's name."""
        notes = self.root / "sdk.yaml"
        text = notes.read_text(errors="replace") if notes.is_file() else ""
        found = re.findall(r"^(?:version|build_id):\s*['\"]?([\w.]+)", text, re.MULTILINE)
        named = re.search(r"\d+(\.\d+)+", self.root.resolve().name)
        return ".".join(found) or (named[0] if named else "of unknown version")

    @property
    def is_snpe_1(self) -> bool:
        """Return True if this is SNPE 1, whose tools and file format differ from later ones."""
        numbers = version_numbers(self.version)
        return numbers < (2,) if numbers else not self.has("snpe-dlc-quant")

    def fingerprint(self, tool: str) -> str:
        """Return the version for cache keys, with the tool's digest if it is unknown."""
        known = version_numbers(self.version)
        return self.version if known else f"{self.version}, {file_digest(self._path(tool))[:12]}"

    def has(self, tool: str) -> bool:
        """Return True if the SDK has this tool for the host."""
        return self._path(tool).is_file()

    def tool(self, name: str) -> Tool:
        """Return the tool, ready to run. Raise UnavailableError if the SDK lacks it."""
        if not self.has(name):
            raise UnavailableError(f"the SDK in {self.root} has no {name}. Install it whole.")
        path = self._path(name)
        with path.open("rb") as file:
            is_python = re.match(rb"#!.*python", file.readline(200)) is not None
        python = self.options.sdk_python or ("python" if _IS_WINDOWS else None)
        command = [python, path] if is_python and python else [path]
        return Tool(command, env=self._environment(), remedies=REMEDIES)

    def android_file(self, *patterns: str) -> Path:
        """Return what `find` does, but raise BackendError if nothing matches."""
        found = self.find(*patterns)
        if found is None:
            raise BackendError(
                f"the SDK in {self.root} has no {patterns[0]}. It is incomplete, or older than "
                "this chip: install a newer one."
            )
        return found

    def find(self, *patterns: str) -> Path | None:
        """Return the first match. Each generation of the SDK names its folders differently."""
        newest = (max(self.root.glob(pattern), default=None) for pattern in patterns)
        return next(filter(None, newest), None)

    def _path(self, tool: str) -> Path:
        path = self.root / "bin" / HOST / tool
        return path if path.exists() else path.with_name(f"{tool}.exe")

    def _environment(self) -> dict[str, str]:
        """Return the environment that the SDK's envsetup.sh would make."""
        libraries = [self.root / "lib" / HOST]
        libraries += [p.host_library.parent for p in self.options.op_packages if p.host_library]
        pythons = [self.options.sdk_python.parent] if self.options.sdk_python else []
        additions = {
            "PATH": [*pythons, self.root / "bin" / HOST, *(libraries if _IS_WINDOWS else [])],
            "LD_LIBRARY_PATH": libraries,
            "PYTHONPATH": [self.root / "lib" / "python"],
        }
        environment = os.environ | dict.fromkeys(VARIABLES, str(self.root))
        for name, folders in additions.items():
            entries = [*map(str, folders), os.environ.get(name)]
            environment[name] = os.pathsep.join(filter(None, entries))
        return environment


def find_sdk(options: QualcommOptions, *tools: str) -> Sdk | None:
    """Return the first SDK that has one of `tools`. A setting that names no SDK is an error."""
    settings = {name: Path(os.environ[name]) for name in VARIABLES if os.environ.get(name)}
    if options.sdk_root is not None:
        settings = {"options.sdk_root": options.sdk_root}
    for name, root in settings.items():
        if not (root / "bin").is_dir():
            raise UnavailableError(f"{name} is {root}, which holds no SDK. Correct or unset it.")
        sdk = Sdk(root.absolute(), options)
        if any(sdk.has(tool) for tool in tools):
            return sdk
    return None
