"""Reads a web page as Markdown with markdownify. It runs no script and fetches nothing."""

import re
from collections.abc import Iterator

from bs4 import BeautifulSoup, Tag
from bs4.dammit import EncodingDetector
from markdownify import MarkdownConverter

from holodeck.attachments.document import Part
from holodeck.attachments.jobs import Job, RefusalError
from holodeck.attachments.readers.omissions import Omissions

_HIDING = re.compile(r"display\s*:\s*none|visibility\s*:\s*hidden", re.IGNORECASE)
_LEFT_OUT = {
    "img": "pictures",
    **dict.fromkeys(("iframe", "frame", "object", "embed"), "frames or embedded objects"),
    **dict.fromkeys(("audio", "video"), "recordings"),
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
    encoding = EncodingDetector.find_declared_encoding(job.data, is_html=True) or "utf-8-sig"
    try:
        page = BeautifulSoup(job.data.decode(encoding), "lxml")
    except (UnicodeDecodeError, LookupError):
        raise RefusalError("is not in UTF-8 or the encoding it names. Save it as UTF-8") from None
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
    yield Part(_MARKDOWN.convert_soup(page))


def _value(field: Tag) -> str:
    """What a form's field shows."""
    if field.name == "select":
        options = field.select("option[selected]") or field.select("option", limit=1)
        return ", ".join(option.get_text(strip=True) for option in options)
    kind = str(field.get("type", "")).lower()
    if kind in ("checkbox", "radio"):
        return "x" if field.has_attr("checked") else " "
    return "" if kind in ("hidden", "password") else str(field.get("value", ""))
