"""A MkDocs hook that publishes the folders, and the files outside docs/, that the manual links to.

The pages can then use plain relative links, which also work in a checkout.
"""

import os
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel
from mkdocs.structure.pages import Page

ROOT = Path(__file__).resolve().parents[1]
DOCS = ROOT / "docs"
OUTSIDE = "repository"
_LINK = re.compile(r"(?<=\]\()(?![a-z]+:)[^)#\s]+")
_origins: dict[str, Path] = {}


def on_files(files: Files, config: MkDocsConfig) -> Files:
    _origins.clear()
    _origins.update({page.src_uri: DOCS / page.src_uri for page in files.documentation_pages()})
    unread = list(_origins.values())
    while unread:
        origin = unread.pop()
        for link in _LINK.findall(_markdown(origin)):
            target = _target(origin, link)
            if _needs_page(target) and (uri := _uri(target)) not in _origins:
                _origins[uri] = target
                unread.append(target)
                page = File.generated(config, uri, content=_markdown(target))
                page.inclusion = InclusionLevel.NOT_IN_NAV
                files.append(page)
    return files


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    here = page.file.src_uri

    def moved(link: re.Match[str]) -> str:
        target = _target(_origins[here], link[0])
        # MkDocs reports a link to nothing if it is left as it is.
        if not (target.exists() and target.is_relative_to(ROOT)):
            return link[0]
        return os.path.relpath(_uri(target), Path(here).parent)

    return _LINK.sub(moved, markdown)


def _target(origin: Path, link: str) -> Path:
    return (origin.parent / link).resolve()


def _needs_page(path: Path) -> bool:
    is_published = path.is_file() and path.is_relative_to(DOCS)
    return path.exists() and path.is_relative_to(ROOT) and not is_published


def _uri(path: Path) -> str:
    if not _needs_page(path):
        return str(path.relative_to(DOCS))
    # MkDocs would publish a README.md as its folder's index.
    return f"{OUTSIDE}/{path.relative_to(ROOT)}.md"


def _markdown(path: Path) -> str:
    """A page as it is, a folder as a list of its files, and any other file as a listing."""
    if path.suffix == ".md":
        return path.read_text()
    title = f"# {path.relative_to(ROOT)}\n\n"
    if path.is_dir():
        names = sorted(each.name for each in path.iterdir() if not each.name.startswith((".", "_")))
        return title + "".join(f"- [{name}]({path.name}/{name})\n" for name in names)
    return f"{title}````\n{path.read_text()}````\n"
