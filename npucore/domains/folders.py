"""Tell the samples in a folder from its other files."""

from pathlib import Path

from npucore.contracts.errors import InputError, listed
from npucore.data.listing import in_order, visible_files
from npucore.data.sample_files import ARRAY_SUFFIXES
from npucore.domains.audio.domain import Sound
from npucore.domains.audio.files import SOUND_SUFFIXES, require_decodable
from npucore.domains.domain import Domain
from npucore.domains.vision.domain import Images

MEDIA_SUFFIXES = Images.suffixes | Sound.suffixes
SAMPLE_SUFFIXES = Images.suffixes | ARRAY_SUFFIXES


def list_folder(
    folder: Path, labels: Path | None, domain: Domain, has_state: bool
) -> tuple[list[str], list[str]]:
    """Return the samples under `folder` as relative paths, and the other files that it holds.

    Hidden files, the system's litter and the labels are in neither list. With state, each folder
    of images is one sample.
    """
    found = [path for path in visible_files(folder) if path != labels]
    samples = [path for path in found if path.suffix.lower() in SAMPLE_SUFFIXES]
    sounds = [path for path in found if path.suffix.lower() in SOUND_SUFFIXES]
    if sounds and (domain.suffixes >= SOUND_SUFFIXES or not samples):
        return in_order(sounds, folder), in_order(set(found) - set(sounds), folder)
    if not samples:
        for path in found:
            require_decodable(path)
        kinds = listed(sorted({path.suffix.lower() or path.name for path in found}))
        advice = f"It has only {kinds}: convert those." if found else "Check the path."
        raise InputError(f"{folder}: holds no images, sounds, .npy, .npz or .raw files. {advice}")
    examples = {_kind_of(path): path.name for path in samples}
    if len(examples) > 1:
        raise InputError(
            f"{folder}: holds several kinds of sample, such as {listed(examples.values())}. "
            "Keep one kind in a folder."
        )
    are_frames = has_state and "image" in examples
    chosen = {path.parent if are_frames else path for path in samples}
    return in_order(chosen, folder), in_order(set(found) - set(samples), folder)


def _kind_of(path: Path) -> str:
    return "image" if path.suffix.lower() in Images.suffixes else path.suffix.lower()
