"""Reads a web page as Markdown with markdownify. It runs no script and fetches nothing."""

import re
from collections import deque
from collections.abc import Iterator
from copy import copy

from bs4 import BeautifulSoup, Tag
from bs4.element import NavigableString
from markdownify import MarkdownConverter

from holodeck.attachments.document import Part
from holodeck.attachments.jobs import Job, RefusalError
from holodeck.attachments.readers.omissions import Omissions
from holodeck.messages.values import utf8_text

_HIDING = re.compile(r"display\s*:\s*none|visibility\s*:\s*hidden", re.IGNORECASE)
_LEFT_OUT = {
    "img": "pictures",
    **dict.fromkeys(("iframe", "frame", "object", "embed"), "frames or embedded objects"),
    **dict.fromkeys(("audio", "video"), "recordings"),
}
# A browser sets these apart. markdownify would run `1` and `2` in two of them together as `12`.
_BLOCKS = {
    *("address", "aside", "button", "center", "details", "dialog", "fieldset", "figure"),
    *("footer", "form", "header", "legend", "main", "summary", "textarea"),
}
_MARKDOWN = MarkdownConverter(
    heading_style="atx",
    bullets="-",
    escape_asterisks=False,
    escape_underscores=False,
    table_infer_header=True,
    sup_symbol="<sup>",
    sub_symbol="<sub>",
)


def read(job: Job, omissions: Omissions) -> Iterator[Part]:
    try:
        page = BeautifulSoup(utf8_text(job.data), "lxml")
    except UnicodeError:
        raise RefusalError("is not UTF-8 text. Save it as UTF-8") from None
    for tag in page.find_all(True):
        if tag.decomposed:
            continue
        if tag.name in ("head", "script", "style", "template", "noscript", "nav"):
            tag.decompose()
        elif tag.get("hidden") not in (None, "until-found") or _HIDING.search(
            str(tag.get("style", ""))
        ):
            if tag.get_text(strip=True):
                omissions.add("passages of hidden text")
            tag.decompose()
        elif tag.name in _LEFT_OUT:
            omissions.add(_LEFT_OUT[tag.name])
            tag.replace_with(f"![{tag['alt']}]()" if tag.get("alt") else "")
        elif tag.name in ("input", "select"):
            tag.replace_with(f" [{value}] " if (value := _value(tag)) else "")
        elif tag.name in _BLOCKS:
            tag.name = "div"
    for group in page.find_all(("table", "thead", "tbody", "tfoot")):
        _repeat_tall_cells(group)
    for text in page.find_all(string=re.compile(r"\|")):
        if type(text) is NavigableString and text.find_parent(("td", "th")):
            text.replace_with(text.replace("|", r"\|"))
    yield Part(_MARKDOWN.convert_soup(page))


def _repeat_tall_cells(group: Tag) -> None:
    """markdownify knows no `rowspan`, and would move the cells beside one to the wrong columns."""
    above: dict[int, tuple[Tag, int]] = {}
    for row in group.find_all("tr", recursive=False):
        own, column, below = deque(row.find_all(("td", "th"), recursive=False)), 0, {}
        while own or column in above:
            if column in above:
                cell, height = above[column]
                (own[0].insert_before if own else row.append)(copy(cell))
            else:
                height = _span(cell := own.popleft(), "rowspan")
            if height > 1:
                below[column] = cell, height - 1
            column += _span(cell, "colspan")
        above = below


def _span(cell: Tag, name: str) -> int:
    found = re.match(r"\s*(\d{1,5})", str(cell.get(name, "")))
    return max(1, int(found[1])) if found else 1


def _value(field: Tag) -> str:
    """What a form's field shows."""
    if field.name == "select":
        options = field.select("option[selected]") or field.select("option", limit=1)
        return ", ".join(option.get_text(strip=True) for option in options)
    kind = str(field.get("type", "")).lower()
    if kind in ("checkbox", "radio"):
        return "x" if field.has_attr("checked") else " "
    return "" if kind in ("hidden", "password") else str(field.get("value", ""))
