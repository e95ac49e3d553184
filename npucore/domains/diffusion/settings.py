"""Define the config's `diffusion` key, and the names of a pipeline's models."""

from typing import Literal, TypeAlias, get_args

from pydantic import Field, NonNegativeInt, PositiveInt

from npucore.contracts.precision import Precision
from npucore.contracts.settings import Settings

DeployedModel: TypeAlias = Literal["text_encoder", "text_encoder_2", "transformer", "vae_decoder"]
DEPLOYED = get_args(DeployedModel)
TEXT_ENCODERS, TRANSFORMER, DECODER = DEPLOYED[:2], DEPLOYED[2], DEPLOYED[3]
TIME_EMBEDDING = "time_embedding"
"""The model that the host's CPU runs in float, as it is small and every block depends on it."""
MODELS = (*DEPLOYED, TIME_EMBEDDING)


class Sampling(Settings):
    """Says how an image is made from a prompt."""

    negative_prompt: str = ""
    steps: int = Field(8, ge=1, le=1000)
    guidance: float = Field(3.5, ge=0, le=100)
    seed: NonNegativeInt = 42


class Diffusion(Sampling):
    """The sizes of a pipeline, and the sampling that calibrates it and is `generate`'s default."""

    size: PositiveInt | None = None
    """The side of the image in pixels, if not the model's own."""
    t5_tokens: NonNegativeInt = 83
    """The rows of zeros that stand in for T5's encoding."""
    precisions: dict[DeployedModel, Precision] = {}
    """The models whose precision is not the row's."""
