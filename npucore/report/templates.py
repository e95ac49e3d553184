"""Load Jinja templates."""

from functools import cache
from pathlib import Path

import jinja2


@cache
def template(folder: Path, name: str) -> jinja2.Template:
    """Return a template from `folder`. Values in an `.html.j2` template are escaped."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(folder),
        autoescape=jinja2.select_autoescape(["html.j2"]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    return environment.get_template(name)
