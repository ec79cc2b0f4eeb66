"""Renders Markdown a line at a time, so that a finished line is printed once and never redrawn.

Only emphasis, headings, lists, quotes, rules, code and tables are read. Links, images and HTML stay
as the model wrote them, so nothing is hidden and nothing can be clicked in disguise.
"""

import re
from copy import copy

from markdown_it import MarkdownIt
from rich import box
from rich.console import RenderableType
from rich.syntax import Syntax
from rich.table import Column, Table
from rich.text import Text

from transports.cli.terminal.console import out

_LONGEST_STYLED = 10_000
_PREVIEW_LENGTH = 2000
_PREVIEW_ROWS = 20
_NARROWEST_COLUMN = 10

_INLINE = MarkdownIt("zero").enable(["backticks", "emphasis", "escape", "strikethrough"])
_INLINE.disable("text_join")
_STYLES = {"em": "italic", "strong": "bold", "s": "strike"}
_FENCE = re.compile(r"\s*(`{3,}(?!.*`)|~{3,})\s*([\w+#-]*)")
_HEADING = re.compile(r" {0,3}#{1,6} +(?=\S)")
_RULE = re.compile(r" {0,3}([-*_])(?: *\1){2,} *")
_MARGIN = re.compile(r"((?: {0,3}> ){0,8})( {0,24})([-*+] +|\d{1,9}[.)] +)?")
_PATH = re.compile(r"(?:\b[A-Za-z]:|[%~.]|\\[^\s\\]+)$")
_UNSPACED = re.compile("[\u3000-\u9fff\uac00-\ud7af\uff00-\uffef]")
_BOLD = re.compile(r"(?<![*\\])\*\*([^\s*][^*`]*)(?<!\s)\*\*(?!\*)")
_LETTER = "\ufdd0"
"""Markdown takes it for one, and it is no character of any text."""
_ALIGNMENT = re.compile(r":?-+:?")


class MarkdownStream:
    """Takes text in chunks, and gives what is final. `label` goes before the first line."""

    def __init__(self, label: Text) -> None:
        self._label: Text | None = label
        self._open_line: list[str] = []
        self._table: list[str] = []
        self._fence = ""
        self._syntax: Syntax | None = None
        self._gap = False

    def feed(self, chunk: str) -> list[RenderableType]:
        *ended, rest = chunk.split("\n")
        final: list[RenderableType] = []
        for end in ended:
            final += self._line("".join([*self._open_line, end]))
            self._open_line = []
        if rest:
            self._open_line.append(rest)
        return final

    def finish(self) -> list[RenderableType]:
        return [*self.feed("\n" if self._open_line else ""), *self._end_table()]

    def preview(self) -> list[RenderableType]:
        """How the end of what is not yet final would look if the text stopped here."""
        ahead = copy(self)
        ahead._open_line = []
        ahead._table = self._table[:2] + self._table[2:][-_PREVIEW_ROWS:]
        line = "".join(self._open_line[-_PREVIEW_LENGTH:])[-_PREVIEW_LENGTH:]
        return [*ahead.feed(line), *ahead.finish()]

    def _line(self, line: str) -> list[RenderableType]:
        if self._fence:
            return [self._code(line)]
        if line.lstrip().startswith("|"):
            self._table.append(line)
            return []
        final = self._end_table()
        if not line.strip():
            self._gap = not self._label
        elif fence := _FENCE.match(line[:200]):
            self._fence, self._syntax = fence[1], _syntax(fence[2])
            final += [*self._lead(), Text(line, "dim")]
        elif len(line) < 200 and _RULE.fullmatch(line):
            final += [*self._lead(), Text("─" * min(out.width, 40), "dim")]
        elif heading := _HEADING.match(line):
            final += [*self._lead(), *_wrapped(_inline(line[heading.end() :], "bold underline"))]
        elif (margin := _MARGIN.match(line)) and (margin[1] or margin[3] or not self._label):
            final += [*self._lead(), *_indented(margin, _inline(line[margin.end() :]))]
        else:
            final += _wrapped(Text.assemble(self._label or "", " ", _inline(line.lstrip())))
            self._label = None
        return final

    def _lead(self) -> list[RenderableType]:
        """What is owed before a block: the label, or one blank line."""
        lead: list[RenderableType] = [self._label] if self._label else [Text()] * self._gap
        self._label, self._gap = None, False
        return lead

    def _code(self, line: str) -> Text:
        bare = line.strip()
        if bare.startswith(self._fence) and not bare.strip(self._fence[0]):
            self._fence = ""
            return Text(line, "dim")
        if not self._syntax or len(line) > _PREVIEW_LENGTH:
            return Text(line)
        code = Text(line)
        for span in self._syntax.highlight(line).spans:  # The last covers an added newline.
            code.stylize(span.style, span.start, span.end)
        return code

    def _end_table(self) -> list[RenderableType]:
        lines, self._table = self._table, []
        return [*self._lead(), *_table(lines)] if lines else []


def _syntax(language: str) -> Syntax | None:
    lexer = Syntax("", language, tab_size=0).lexer if language else None
    return Syntax("", lexer, theme="ansi_dark") if lexer else None


def _inline(source: str, style: str = "") -> Text:
    if len(source) > _LONGEST_STYLED:
        return Text(source, style)
    text, last, said = Text(style=style), "", ""
    opened: list[int | None] = []
    for token in _INLINE.parseInline(_BOLD.sub(_set_off, source))[0].children or ():
        token.content = token.content.replace(_LETTER, "")
        if token.nesting == 1:
            # `__init__` and `2*3*4` are meant as they stand.
            literal = token.markup == "__" or (token.markup == "*" and last.isalnum())
            opened.append(None if literal else len(text))
            text.append(token.markup * literal)
        elif token.nesting == -1:
            if (start := opened.pop()) is None:
                text.append(token.markup)
            else:
                text.stylize(_STYLES[token.tag], start)
        elif token.type == "text_special" and (token.content not in "*_`~|#" or _PATH.search(said)):
            text.append(token.markup)  # The backslash of a path or a formula.
            token.content = token.markup
        else:
            text.append(token.content, "cyan" if token.type == "code_inline" else None)
        last, said = token.content[-1:], (said + token.content)[-100:]
    return text


def _set_off(bold: re.Match[str]) -> str:
    """Markdown wants a space beside such marks, which Chinese, Japanese and Korean do not have."""
    around = bold.string[max(bold.start() - 1, 0) : bold.end() + 1]
    return f"**{_LETTER}{bold[1]}{_LETTER}**" if _UNSPACED.search(around) else bold[0]


def _wrapped(text: Text, width: int = 0) -> list[Text]:
    rows = list(text.wrap(out, width or out.width, overflow="fold"))
    for row in rows:
        row.rstrip()
    return rows


def _indented(margin: re.Match[str], text: Text) -> list[Text]:
    quotes, indent, marker = margin.groups("")
    bars = Text("▌ " * quotes.count(">"), "dim")
    marker = "• " if marker[:1] in ("-", "*", "+") else marker and f"{marker.rstrip()} "
    first = Text.assemble(bars, indent, (marker, "cyan"))
    later = Text.assemble(bars, " " * len(indent + marker))
    rows = _wrapped(text, max(out.width - len(first), _NARROWEST_COLUMN))
    return [Text.assemble(later if number else first, row) for number, row in enumerate(rows)]


def _table(lines: list[str]) -> list[RenderableType]:
    rows = [_cells(line) for line in lines]
    is_table = len(rows) > 1 and all(map(_ALIGNMENT.fullmatch, rows[1]))
    columns = max(map(len, rows))
    if not is_table or columns > len(rows[0]) or columns * _NARROWEST_COLUMN > out.width:
        return [row for line in lines for row in _wrapped(_inline(line))]
    right = {number for number, cell in enumerate(rows[1]) if cell[0] == "-" and cell[-1] == ":"}
    headers = [
        Column(_inline(cell), overflow="fold", justify="right" if number in right else "left")
        for number, cell in enumerate(rows[0])
    ]
    table = Table(*headers, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in rows[2:]:
        table.add_row(*map(_inline, row))
    return [table]


def _cells(line: str) -> list[str]:
    return [cell.strip() for cell in re.split(r"(?<!\\)\|", line.strip()[1:].removesuffix("|"))]
