"""Decode sound files. Its libraries are slow to import, so they load on first use."""

import importlib
import re
from contextlib import suppress
from fractions import Fraction
from pathlib import Path

import numpy as np

from npucore.contracts.errors import InputError
from npucore.contracts.tensors import Array

SOUND_SUFFIXES = frozenset({".aif", ".aiff", ".flac", ".mp3", ".ogg", ".opus", ".wav"})
MAX_VALUES = 200_000_000
UNDECODED_SUFFIXES = frozenset({".aac", ".ac3", ".amr", ".ape", ".caf", ".m4a", ".m4b", ".wma"})
_MAX_RATE = 1_000_000

# The resampler passes 95% of the narrower band unchanged, and lets nothing above it fold back.
_TRANSITION = 0.05
_STOP_DB = 80
_MOST_PHASES = 10_000  # This bounds the filter for odd rates, and is exact for all usual ones.

# A recorder that writes to a pipe cannot know the size, and states one near the largest.
_UNKNOWN_BYTES, _UNKNOWN_FRAMES = 0x7F00_0000, 2**62

# soundfile calls through cffi. A vendor's library may export a libffi of its own, which would take
# the place of cffi's if it came first. So cffi's small core is loaded before any bundle is opened.
with suppress(ImportError):
    importlib.import_module("_cffi_backend")


def require_decodable(path: Path) -> None:
    """Raise InputError if the file's suffix is that of a sound that libsndfile cannot decode."""
    if path.suffix.lower() in UNDECODED_SUFFIXES:
        raise InputError(
            f"{path}: npucore does not decode {path.suffix.lower()} sounds. "
            "Convert them to WAV or FLAC, for example with ffmpeg."
        )


def read_sound(path: Path, rate: int) -> Array:
    """Return the mean of the file's channels at `rate`, as float32 from -1 to 1."""
    require_decodable(path)
    channels, own_rate = _decoded(path, rate)
    if not channels.size:
        raise InputError(f"{path}: holds no sound. Remove it.")
    peak = _peak(channels)
    if not peak <= 16:  # Some files hold whole numbers as floats.
        raise InputError(f"{path}: its values reach {peak:g}. Scale it to -1 to 1.")
    sound: Array = channels.mean(1)
    if peak > 0.01 and _peak(sound) < 0.01 * peak:
        raise InputError(f"{path}: its channels cancel each other out. Save only one of them.")
    return sound if own_rate == rate else _resampled(sound, Fraction(rate, own_rate))


def _resampled(sound: Array, ratio: Fraction) -> Array:
    from scipy.signal import firwin, kaiserord, resample_poly

    up, down = ratio.limit_denominator(_MOST_PHASES).as_integer_ratio()
    band = 1 / max(up, down)
    taps, beta = kaiserord(_STOP_DB, _TRANSITION * band)
    low_pass = firwin(taps | 1, (1 - _TRANSITION / 2) * band, window=("kaiser", beta))
    return np.asarray(resample_poly(sound, up, down, window=low_pass), np.float32)


def _decoded(path: Path, rate: int) -> tuple[Array, int]:
    """Return [frames, channels], and the file's own rate."""
    import soundfile

    try:
        with path.open("rb") as raw, soundfile.SoundFile(raw) as file:
            if file.frames > _UNKNOWN_FRAMES:
                raise InputError(f"{path}: does not state its length. Convert it to WAV.")
            if file.frames * max(file.channels, rate / file.samplerate) > MAX_VALUES:
                raise InputError(f"{path}: over the limit of {MAX_VALUES:,} values. Cut it up.")
            if file.samplerate > _MAX_RATE:
                raise InputError(f"{path}: its rate is over {_MAX_RATE:,} Hz. Resample it.")
            # Codecs that cannot seek, such as GSM, need to be told the length.
            channels = file.read(file.frames, dtype="float32", always_2d=True)
            if _is_cut_short(file.extra_info):
                raise InputError(f"{path}: ends in the middle of its sound. Copy it again.")
            return channels, file.samplerate
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check the path.") from error
    except soundfile.LibsndfileError as error:
        problem = error.error_string.rstrip(".")
        raise InputError(
            f"{path}: not a sound file, or damaged ({problem}). "
            "Save it as WAV, FLAC, MP3, Ogg or AIFF."
        ) from error


def _is_cut_short(log: str) -> bool:
    """Return True if the end is missing. libsndfile reads what is there, and only logs that."""
    sizes = re.search(r"(?:data|SSND) : (\d+) \(should be (\d+)\)", log)
    if sizes:
        return 1.01 * int(sizes[2]) < int(sizes[1]) < _UNKNOWN_BYTES
    return "lacks an end-of-stream bit" in log and "Junk after the last page" in log


def _peak(values: Array) -> float:
    return float(np.maximum(values.max(), -values.min()))
