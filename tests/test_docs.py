"""The Python in the README and the docs runs, and their links lead somewhere."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = {path.name: path for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))}
CODE = {name: re.findall(r"```python\n(.*?)```", path.read_text("utf-8"), re.DOTALL) for name, path in PAGES.items()}


@pytest.mark.parametrize("name", [name for name in PAGES if CODE[name]])
def test_code_runs(name, tmp_path, monkeypatch):
    if name == "pytorch.md":
        pytest.importorskip("torch")
    monkeypatch.chdir(tmp_path)
    exec(compile("\n".join(CODE[name]), name, "exec"), {"__name__": "page"})


@pytest.mark.parametrize("name", PAGES)
def test_links_resolve(name):
    targets = re.findall(r"\]\((?!https:|#)([^)#]+)", PAGES[name].read_text("utf-8"))
    assert [target for target in targets if not (PAGES[name].parent / target).exists()] == []
