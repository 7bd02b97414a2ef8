"""MkDocs hooks that bring the README, the changelog and the examples into the site.

Those files lie outside docs/, and the manual's links to them also have to work in a checkout.
"""

import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parent.parent


def on_files(files: Files, config: MkDocsConfig) -> Files:
    pages = {
        "index.md": _read("README.md")
        .replace("](docs/", "](")
        .replace("](examples/", "](../examples/"),
        "CHANGELOG.md": _read("CHANGELOG.md").replace("](docs/", "]("),
        "headers/README.md": _read("headers/README.md").replace("](../docs/", "](../"),
    }
    for example in sorted((ROOT / "examples").glob("*.py")):
        name = f"examples/{example.name}"
        pages[f"examples/{example.stem}.md"] = f"# {name}\n\n````python\n{_read(name)}````\n"
    for path, text in pages.items():
        files.append(File.generated(config, path, content=text))
    return files


def on_page_markdown(markdown: str, **_: object) -> str:
    return re.sub(r"\]\(\.\./(examples/\w+|CHANGELOG)\.(?:py|md)\)", r"](\1.md)", markdown)


def _read(name: str) -> str:
    return (ROOT / name).read_text(encoding="utf-8")
