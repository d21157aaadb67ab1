"""The README of a model folder, in the form that the Hugging Face Hub shows as a model card."""

from collections.abc import Mapping
from pathlib import PurePath

from rnncore_jax.model.parts import as_signature
from rnncore_jax.text.display import one_line, table

_KINDS = {
    "segbot": ("SegBot", "text-segmentation", 'model.segment("Although it rained, we left.")'),
    "amrnn": ("AMRNN", "multiple-choice", 'model.answer("A fox hid.", "Who hid?", ["a fox", "an owl"])'),
}
_CARD = """\
---
library_name: segbot-amrnn-jax
tags: [{kind}, {task}, jax]
---

# {name} model

Made with segbot-amrnn-jax. Before you share it, say here what data it was trained on, under which terms, and how it
scores. `model.members` has each member's kept epoch and development score.

```python
import {kind}_jax as {kind}

model = {kind}.load("path/to/this/folder"{parts})  # Or "hf://user/name".
print({call})
```

{settings}
"""


def model_card(kind: str, config: Mapping[str, object]) -> str:
    name, task, call = _KINDS[kind]
    if config["own_vectors"]:
        call = "model.evaluate(examples_with_your_vectors)"
    parts = "".join(f", {setting}=your_{setting}" for setting, value in config.items() if as_signature(value))
    rows = [(setting, _shown(value)) for setting, value in config.items() if value is not None and setting != "epochs"]
    return _CARD.format(
        kind=kind, name=name, task=task, call=call, parts=parts, settings=table(["setting", "value"], rows)
    )


def _shown(value: object) -> str:
    """As code, so that Markdown leaves it alone. Of a path on the author's machine, only its last part."""
    if signature := as_signature(value):
        value = signature["own"]
    if isinstance(value, str) and PurePath(value).is_absolute():
        value = PurePath(value).name
    return "`" + one_line(str(value)).replace("`", "'").replace("|", "\\|") + "`"
