"""Read the file in which Vela describes the systems around an NPU, and their memory modes."""

import configparser
from importlib.util import find_spec
from pathlib import Path

from npucore import sdk
from npucore_ethosu.options import EthosuRow, sections_of


def config_file(row: EthosuRow) -> Path | None:
    """Return the row's file, or else Arm's own, or None if Vela is not installed."""
    package = find_spec("ethosu")
    folders = package.submodule_search_locations if package else None
    arms = (Path(folder, "config_files", "Arm", "vela.ini") for folder in folders or ())
    return row.options.config or next(filter(Path.is_file, arms), None)


def read_system(row: EthosuRow) -> dict[str, dict[str, str]]:
    """Return the keys of the row's two sections. Raise InputError if the file lacks one."""
    file, parser = config_file(row), configparser.ConfigParser(interpolation=None)
    if file is None:
        return {}
    try:
        parser.read_string(sdk.read_text(file, max_bytes=1 << 20), str(file))
    except configparser.Error as error:
        raise sdk.InputError(f"options.config: {error.message} Correct the file.") from None
    system = {}
    for key, name in sections_of(row).items():
        prefix = f"{key.title()}."
        known = {s.removeprefix(prefix): parser[s] for s in parser if s.startswith(prefix)}
        if name not in known:
            raise sdk.InputError(f"options.{key}: {sdk.unknown_name('name', name, known)}")
        system[key] = dict(known[name])
    return system
