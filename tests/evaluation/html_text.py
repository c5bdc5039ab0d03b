"""Extracts the visible text of a report."""

from html.parser import HTMLParser
from pathlib import Path


def extract_page_text(path):
    """Return the text nodes of the HTML file at `path`."""
    parser, text_nodes = HTMLParser(), []
    parser.handle_data = text_nodes.append
    parser.feed(Path(path).read_text("utf-8"))
    return text_nodes
