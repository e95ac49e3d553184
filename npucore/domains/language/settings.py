"""Define the config's `language` section."""

from typing import Self

from pydantic import Field, model_validator

from npucore.contracts.settings import Settings

DEFAULT_CONTEXT = 1024
_DEFAULT_PREFILL = 32


class Language(Settings):
    """Gives a language model its static shapes."""

    context: int = Field(DEFAULT_CONTEXT, ge=8, le=32768)
    """The most tokens that the prompt and the answer have together."""
    prefill: int | None = Field(None, ge=2)
    """The tokens of a prompt that one step reads. The default is 32, or half a smaller context."""

    @property
    def chunk(self) -> int:
        """Return the tokens in one prefill step."""
        return self.prefill or min(_DEFAULT_PREFILL, self.context // 2)

    @property
    def cache_rows(self) -> int:
        """Return the length of the cache. The newest token is not in it yet."""
        return self.context - 1

    @model_validator(mode="after")
    def _chunk_fits(self) -> Self:
        if self.chunk > self.context // 2:
            raise ValueError(
                f"prefill can be at most half the context. Set it to {self.context // 2} or less."
            )
        return self
