"""Implement `npucore plugin new`."""

import re
from os import PathLike
from pathlib import Path

from npucore.contracts.errors import InputError
from npucore.discovery.registry import BACKENDS, installed
from npucore.report.templates import template
from npucore.results.plugins import NewPlugin

_TEMPLATES = Path(__file__).with_name("templates") / "new_plugin"


def plugin_new(name: str, out: str | PathLike[str]) -> NewPlugin:
    """Write an installable package with the backend `name` into `out`. No file is replaced."""
    if not re.fullmatch(r"[a-z][a-z0-9]*([-_][a-z0-9]+)*", name) or len(name) > 32:
        raise InputError(f'"{name}" cannot name a package. Use lower case, digits and dashes.')
    if name in installed(BACKENDS):
        raise InputError(f'a backend named "{name}" is installed already. Choose another name.')
    package = f"npucore_{name.replace('-', '_')}"
    folder = Path(out)
    files = {
        "pyproject.toml": folder / "pyproject.toml",
        "README.md": folder / "README.md",
        "backend.py": folder / package / "__init__.py",
        "vendor_tool.py": folder / package / "vendor_tool.py",
        "conformance.py": folder / "tests" / "test_conformance.py",
    }
    if taken := [path for path in files.values() if path.exists() or path.is_symlink()]:
        raise InputError(f"{taken[0]}: already exists. Choose another folder with --out.")
    title = re.sub(r"[-_]", "", name.title())
    for source, path in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        text = template(_TEMPLATES, f"{source}.j2").render(name=name, package=package, title=title)
        path.write_text(text, encoding="utf-8")
    return NewPlugin(name=name, files=tuple(files.values()))
