"""Ship the settings and files for the work that stays with the application."""

import json
import shutil
from collections.abc import Collection
from pathlib import Path

from npucore.contracts.bundle import Bundle, FileEntry
from npucore.exporting.steps_left import describe_steps
from npucore.host.digests import file_digest
from npucore.runtime.open import domain_of

_STEPS_FILE = "steps.json"


def write_host_files(bundle: Bundle, left: Collection[str], root: Path) -> dict[str, FileEntry]:
    """Write what the domain's steps need, and the pipeline's that are `left`. Return checksums."""
    domain = domain_of(bundle)
    texts = domain.export_texts
    if steps := [*domain.step_settings, *describe_steps(bundle, left)]:
        texts[_STEPS_FILE] = json.dumps(steps, indent=2, ensure_ascii=False) + "\n"
    for name, text in texts.items():
        (root / name).write_text(text, "utf-8")
    copies = [shutil.copyfile(file, root / file.name) for file in domain.bundle_files]
    files = [*copies, *(root / name for name in texts)]
    return {f.name: FileEntry(sha256=file_digest(f), size=f.stat().st_size) for f in files}
