"""One HTML page that shows a model's graph, HLO and costs, and needs nothing else."""

import base64
import hashlib
import html
import json
import string
from importlib import resources
from typing import Any

from tf2xla_py.model import Model
from tf2xla_py.report.contents import contents

_SCRIPTS = ("model.js", "elements.js", "picture.js", "details.js", "table.js", "main.js")


def page(model: Model, feeds: Any = None, title: str = "model", profile: bool = False) -> str:
    """The report on a call. `feeds` are as for `Model.hlo`, but a model with host steps needs arrays.

    With `profile`, which needs arrays too, the model runs several times, and the page shows measured times.
    """
    web = resources.files(__name__) / "web"
    script = "\n".join((web / name).read_text("utf-8") for name in _SCRIPTS)
    return string.Template((web / "page.html").read_text("utf-8")).substitute(
        title=html.escape(str(title)),
        style=(web / "style.css").read_text("utf-8"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        # Without a "<", no name can end the element that holds the data.
        data=json.dumps(contents(model, feeds, profile), separators=(",", ":")).replace("<", "\\u003c"),
    )
