"""Define the object that an application calls for a language model."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from npucore.contracts.tensors import Array
from npucore.domains.language.answer import Answer, Prompt, Request
from npucore.domains.language.domain import Text
from npucore.domains.language.reader import TokenReader, checked_tokens
from npucore.domains.language.text_processor import TextProcessor
from npucore.runtime.loaded_bundle import LoadedBundle


class LanguageModel(LoadedBundle):
    """`open_bundle` returns this for a language model. Each call starts with an empty cache."""

    @property
    def context(self) -> int:
        """Return the most tokens that a prompt and its answer can have together."""
        return self._processor.description.shapes.context

    def encode(self, text: str) -> list[int]:
        """Return the token ids of a text, behind any that the tokenizer puts first."""
        return [*self._processor.opening_tokens, *self._processor.encode(text)]

    def logits(self, token_ids: Sequence[int] | Array) -> Array:
        """Return the logits of the token that follows each one, as [tokens, vocabulary]."""
        tokens = checked_tokens(token_ids, self._processor)
        return np.concatenate([*TokenReader(self._processor, self).read(tokens)])

    def generate(
        self,
        prompt: Prompt,
        *,
        system: str | None = None,
        chat: bool | None = None,
        template_variables: Mapping[str, Any] | None = None,
        max_tokens: int | None = None,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        min_p: float | None = None,
        repetition_penalty: float | None = None,
        seed: int | None = None,
        on_text: Callable[[str], object] | None = None,
    ) -> str:
        """Return the answer to a text or a conversation. `on_text` gets each piece as it comes.

        The other arguments are those of `npucore.generate`.
        """
        request = Request.of(
            prompt,
            system,
            chat=chat,
            template_variables=template_variables,
            max_tokens=max_tokens,
            temperature=temperature,
            top_k=top_k,
            top_p=top_p,
            min_p=min_p,
            repetition_penalty=repetition_penalty,
            seed=seed,
        )
        pieces = []
        for piece in filter(None, Answer(self._processor, request).pieces(self)):
            pieces.append(piece)
            if on_text is not None:
                on_text(piece)
        return "".join(pieces)

    @property
    def _processor(self) -> TextProcessor:
        assert isinstance(self._preparer.domain, Text)
        return self._preparer.domain.processor
