"""Every relative link in the Markdown files resolves to a file, and to a heading in it."""

import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

from tests.helpers import REPOSITORY

PAGE_PATTERNS = ("*.md", "*/README.md", "docs/**/*.md")


def read_prose(page):
    return re.sub(r"^ *```.*?^ *```", "", page.read_text("utf-8"), flags=re.DOTALL | re.MULTILINE)


def get_anchors(page):
    """Return the page's heading anchors, as GitHub generates them."""
    headings = re.findall(r"^#+ +(.+?) *$", read_prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def find_broken_links(page):
    for link in re.findall(r"\]\(([^)\s]+)", re.sub(r"`[^`\n]*`", "", read_prose(page))):
        url = urlsplit(link)
        target = page.parent / unquote(url.path) if url.path else page
        if url.scheme:
            continue
        if not target.exists() or (url.fragment and target.suffix == ".md" and url.fragment not in get_anchors(target)):
            yield link


def test_find_broken_links_reports_missing_files_and_headings():
    Path("b.md").write_text("## The `--set` option, again\n```sh\n# comment\n```\n")
    valid_links, broken_links = (
        ["b.md#the---set-option-again", "#top", "https://a.test/x"],
        ["c.md", "b.md#comment", "#gone"],
    )
    Path("a.md").write_text("# Top\n`a[0](1)` " + " ".join(f"[text]({link})" for link in valid_links + broken_links))
    assert list(find_broken_links(Path("a.md"))) == broken_links


def test_docs_have_no_broken_links():
    pages = [page for pattern in PAGE_PATTERNS for page in REPOSITORY.glob(pattern)]
    assert REPOSITORY / "docs/predict.md" in pages
    assert [f"{page.relative_to(REPOSITORY)}: {link}" for page in pages for link in find_broken_links(page)] == []
