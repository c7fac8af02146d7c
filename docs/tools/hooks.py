"""MkDocs hooks: they generate the pages on commands and settings, and bring in the files that pages link to."""

import argparse
import json
import os
import re
import sys
from pathlib import Path

import griffe
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

ROOT = Path(__file__).resolve().parents[2]
DOCS = ROOT / "docs"
LINK = re.compile(r"(?<=\]\()<?(?!\w+:)([^)#<>\s]+)>?")
sys.path.insert(0, str(ROOT / "src"))


def commands() -> str:
    """Return a section for each command of `egt`, with the text of its `--help`."""
    from egt_dgl.cli.arguments import build_parser

    (parsers,) = [action.choices for action in build_parser()._actions if action.dest == "command"]
    sections = []
    for name, parser in parsers.items():
        parser.formatter_class = lambda prog: argparse.HelpFormatter(prog, width=96, max_help_position=28)
        sections.append(f"## egt {name}\n\n```text\n{parser.format_help()}```")
    return "\n\n".join(sections)


def settings() -> str:
    """Return a table for each group of settings, with their defaults and docstrings."""
    from egt_dgl.settings import DEFAULTS, Group

    path = ROOT / "src/egt_dgl/settings.py"
    module = griffe.visit("settings", path, path.read_text(encoding="utf-8"))
    sections = []
    for group in Group.__subclasses__():
        source = module[group.__name__]
        rows = [f"| `{name}` | `{json.dumps(DEFAULTS[name])}` | {_text(source[name])} |" for name in group.model_fields]
        title = f"## {group.__name__.removesuffix('Settings')}\n\n{_text(source)}\n"
        sections.append("\n".join([title, "| Setting | Default | Meaning |", "|---|---|---|", *rows]))
    return "\n\n".join(sections).replace("`null`", "none")


def _text(documented: griffe.Object) -> str:
    if not documented.docstring:
        raise ValueError(f"{documented.path} needs a docstring, as the manual's page of settings shows it.")
    return " ".join(documented.docstring.value.split())


def _place_in_site(path: Path) -> Path:
    return path.relative_to(DOCS if path.is_relative_to(DOCS) else ROOT)


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Add each file outside `docs/` that a page links to, such as the results, and whatever those link to."""
    pages = [Path(file.abs_src_path) for file in files.documentation_pages()]
    while pages:
        page = pages.pop()
        for link in LINK.findall(page.read_text(encoding="utf-8")):
            target = (page.parent / link).resolve()
            if target.is_file() and (place := _place_in_site(target).as_posix()) not in files.src_uris:
                files.append(File.generated(config, place, abs_src_path=str(target)))
                pages += [target] if target.suffix == ".md" else []
    return files


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    """Fill in the generated sections, and turn links within the repository into links within the site."""
    source = Path(page.file.abs_src_path)

    def relink(link: re.Match[str]) -> str:
        target = (source.parent / link[1]).resolve()
        if not target.is_file():
            return link[0]  # MkDocs reports it
        return Path(os.path.relpath(_place_in_site(target), _place_in_site(source).parent)).as_posix()

    generators = {"commands": commands, "settings": settings}
    return re.sub(r"<!-- generated: (\w+) -->", lambda name: generators[name[1]](), LINK.sub(relink, markdown))
