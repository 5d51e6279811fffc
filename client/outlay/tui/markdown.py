"""Markdown that stays text: HTML is shown as written, and a link is its words and its address."""

from collections.abc import Iterable

from markdown_it import MarkdownIt
from markdown_it.token import Token
from rich.markdown import Markdown
from rich.theme import Theme

from outlay.display import text

STYLES = Theme(
    {
        "markdown.code": "cyan",
        "markdown.block_quote": "italic",
        "markdown.item.bullet": "dim",
        "markdown.item.number": "dim",
        "markdown.link": "none",
        "markdown.link_url": "blue",
        "markdown.table.border": "dim",
        "markdown.table.header": "bold",
        "markdown.h2": "bold blue",
        "markdown.h3": "bold",
        "markdown.h4": "bold italic",
    }
)


def _parse(source: str) -> list[Token]:
    return (
        MarkdownIt("commonmark", {"html": False}).enable(["strikethrough", "table"]).parse(source)
    )


def markdown(source: str) -> Markdown:
    drawn = Markdown("", code_theme="ansi_dark", hyperlinks=False)
    drawn.parsed = _parse(text.inert(source))
    _tame(drawn.parsed)
    return drawn


def _tame(tokens: Iterable[Token]) -> None:
    """Parsing decodes entities and `%1b` in addresses, so it can make controls of plain text."""
    for token in tokens:
        token.content = text.inert(token.content)
        if token.type == "softbreak":
            token.type = "hardbreak"
        elif token.type == "image":
            token.content = f"[image: {token.content}] ({token.attrs['src']})"
            token.type = "text"
            token.tag = ""
            token.children = None
        elif token.markup == "__":  # far more often `__init__` than bold
            token.type = "text"
            token.tag = ""
            token.content = token.markup
        elif token.tag == "h1":  # rich would centre it
            token.tag = "h2"
        _tame(token.children or ())


def settled(source: str) -> int:
    """How many characters are in blocks that more text cannot change."""
    whole_lines = source[: source.rfind("\n") + 1]
    starts = [token.map[0] for token in _parse(whole_lines) if token.level == 0 and token.map]
    return sum(len(line) + 1 for line in whole_lines.split("\n")[: starts[-1]]) if starts else 0
