"""Make a model's input of a sound file, and tell an application how to do the same."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from npucore.contracts.assessment import OutputTask
from npucore.contracts.tensors import TensorSpec
from npucore.data.inputs import ModelInputs
from npucore.data.source import Media
from npucore.domains.audio.files import SOUND_SUFFIXES, UNDECODED_SUFFIXES, read_sound
from npucore.domains.audio.settings import Audio
from npucore.domains.domain import Decoded, Domain
from npucore.host.stopwatch import Stopwatch

_STEP = "sound preparation"


@dataclass(frozen=True)
class Sound(Domain):
    """A sound is one input, or with state a sequence of steps."""

    audio: Audio
    has_state: bool
    suffixes = SOUND_SUFFIXES | UNDECODED_SUFFIXES

    def decode(
        self, media: Media, spec: TensorSpec, model: ModelInputs, watch: Stopwatch
    ) -> Iterator[Decoded]:
        audio = self.audio
        assert isinstance(media.content, Path)
        values = watch.call("decode", read_sound, media.content, audio.rate)
        forms = model.variants.forms_of(spec)
        spec = next((form for form in forms if audio.length_for(form) >= len(values)), forms[-1])
        make = audio.as_steps if self.has_state else audio.as_input
        has_silence = len(forms) > 1 and audio.length_for(spec) > len(values)
        yield Decoded(watch.call("audio", make, values, spec), is_padded=has_silence)

    def task_of(self, output: TensorSpec, model: ModelInputs) -> OutputTask | None:
        shapes = [(1, self.audio.hop), *(spec.shape for spec in model.steps.data_inputs)]
        return "sound" if output.shape in shapes else None

    @property
    def manifest_keys(self) -> dict[str, Any]:
        return {"audio": self.audio.model_dump()}

    @property
    def step_settings(self) -> list[dict[str, Any]]:
        return [{"step": _STEP, "does": self._preparation, "settings": self.audio.model_dump()}]

    @property
    def host_steps(self) -> dict[str, str]:
        return {_STEP: self._preparation}

    @property
    def _preparation(self) -> str:
        audio = self.audio
        start = f"Mix the sound to one channel of floats from -1 to 1, at {audio.rate} Hz."
        if audio.features == "whisper":
            return f"{start} Fill it up with silence, and compute Whisper's log-mel features."
        if not self.has_state:
            return f"{start} Fill the input's end with zeros."
        if audio.hop is None:
            return f"{start} Each step takes the next values, with no overlap."
        return (
            f"{start} Each step's input ends in {audio.hop} new values. The rest are the values "
            "before them, and zeros at the start."
        )
