"""This module reads bundles, and copies them into place."""

import json
import shutil
from pathlib import Path, PureWindowsPath

from npucore.contracts.bundle import MANIFEST, Bundle, Manifest
from npucore.contracts.errors import InputError
from npucore.host.digests import first_damaged
from npucore.host.files import partial_beside


def read_bundle(path: Path) -> Bundle:
    """Return the bundle in a folder. Raise InputError if a file is missing or changed."""
    if not (path / MANIFEST).is_file():
        raise InputError(
            f"{path}: not a bundle: it has no {MANIFEST}. "
            "Give one row's folder, as written by `npucore build`."
        )
    manifest = Manifest.read(path / MANIFEST)
    parts = [part.path if part.on_cpu else f"{part.path}/{MANIFEST}" for part in manifest.parts]
    models = filter(None, (manifest.model, manifest.simulation))
    for name in (*manifest.files, *models, *parts, *manifest.compiled.files):
        # Windows paths know both kinds of slash, and drives.
        parsed = PureWindowsPath(name)
        if parsed.anchor or ".." in parsed.parts or name not in manifest.files:
            raise InputError(f'{path / MANIFEST}: "{name}" is not in the bundle. Build it again.')
    if damaged := first_damaged(path, manifest.files):
        problem = "does not match its checksum" if (path / damaged).exists() else "is missing"
        raise InputError(f"{path / damaged}: {problem}. Copy the bundle again, or rebuild it.")
    return Bundle(path.absolute(), manifest)


def foreign_files(destination: Path) -> list[Path]:
    """Return the user's own files in an earlier bundle. Raise InputError if it is no bundle."""
    if not destination.exists() and not destination.is_symlink():
        return []
    if destination.is_dir() and not destination.is_symlink():
        if not any(destination.iterdir()):
            return []
        if ours := _own_files(destination):
            found = (p for p in destination.rglob("*") if p.is_symlink() or not p.is_dir())
            return [p for p in found if p.relative_to(destination).as_posix() not in ours]
    raise InputError(
        f"{destination}: already exists, and is not a bundle. "
        "Move it, rename the row, or choose another output folder."
    )


def _own_files(folder: Path) -> set[str]:
    """Return the names of the bundle's files, whichever release wrote it."""
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        return {MANIFEST, *manifest["files"]} if manifest["generator"] == "npucore" else set()
    except (OSError, ValueError, KeyError, TypeError):
        return set()


def place_bundle(source: Path, destination: Path) -> None:
    """Copy a bundle into place, so that `destination` never holds half of one."""
    kept = foreign_files(destination)
    incoming = partial_beside(destination)
    outgoing = partial_beside(destination)
    try:
        # The manifest goes last, so that the remains of a killed copy do not open as a bundle.
        for path in sorted(source.rglob("*"), key=lambda path: path == source / MANIFEST):
            if path.is_file():
                _copy(path, incoming / path.relative_to(source))
        for path in kept:
            copy = incoming / path.relative_to(destination)
            if copy.exists():
                raise InputError(f"{path}: the new bundle needs this name. Move your file away.")
            _copy(path, copy)
        try:
            if destination.exists():
                destination.rename(outgoing)
            incoming.rename(destination)
        finally:
            if outgoing.exists() and not destination.exists():
                outgoing.rename(destination)
    finally:
        for leftover in (incoming, outgoing):
            shutil.rmtree(leftover, ignore_errors=True)


def _copy(source: Path, destination: Path) -> None:
    destination.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy2(source, destination, follow_symlinks=False)
