"""Define the file that makes an output folder's bundles one pipeline."""

from typing import ClassVar

from npucore.contracts.assessment import Assessment
from npucore.contracts.records import Document
from npucore.domains.diffusion.host import Host
from npucore.domains.diffusion.settings import Sampling

PIPELINE = "diffusion.json"


class StoredPipeline(Document):
    """Holds the host's part, and the verdict on the images. The models are folders beside it."""

    kind: ClassVar[str] = "diffusion pipeline"

    sampling: Sampling
    assessment: Assessment
    bundles: dict[str, str]
    """A digest of each bundle that made the images of the verdict."""
    host: Host
