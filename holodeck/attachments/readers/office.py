"""What Word, PowerPoint and Excel files share: their XML parts, symbol fonts and equations."""

import io
import posixpath
import re
from collections.abc import Iterator
from functools import cache, cached_property
from typing import Any
from urllib.parse import unquote
from zipfile import ZipFile

from lxml import etree
from mammoth.docx.dingbats import dingbats

Element = Any

_XML = etree.XMLParser(resolve_entities=False, huge_tree=True, remove_comments=True)
_FIGURES = "0123456789+-\u2212"
_SCRIPTS = {"^": "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻⁻", "_": "₀₁₂₃₄₅₆₇₈₉₊₋₋"}
_EQUATIONS = {
    "f": "{num}/{den}",
    "sSup": "{e}^{sup}",
    "sSub": "{e}_{sub}",
    "sSubSup": "{e}_{sub}^{sup}",
    "sPre": "_{sub}^{sup} {e}",
    "limLow": "{e}_{lim}",
    "limUpp": "{e}^{lim}",
    "func": " {fName} {e}",
}
_JOINERS = {"mr": ", ", "m": "; ", "eqArr": "; ", "oMathPara": "; "}


class Member:
    """An XML part of a file, and the parts that it links to."""

    def __init__(self, archive: ZipFile, name: str) -> None:
        self._archive = archive
        self.name = name

    @classmethod
    def main_of(cls, data: bytes) -> "Member":
        return next(cls(ZipFile(io.BytesIO(data)), "").linked("officeDocument"))

    def read(self) -> bytes:
        return self._archive.read(self.name)

    @cached_property
    def root(self) -> Element:
        return parse(self.read())

    def linked(self, kind: str) -> Iterator["Member"]:
        """`kind` is the last word of a relationship's type, such as `footnotes`."""
        for id, link in self._links.items():
            if link.get("Type", "").endswith(f"/{kind}") and (member := self.follow(id)):
                yield member

    def follow(self, id: str | None) -> "Member | None":
        path = posixpath.join("/", posixpath.dirname(self.name), unquote(self.target(id)))
        name = posixpath.normpath(path).lstrip("/")
        return Member(self._archive, name) if name in self._archive.NameToInfo else None

    def target(self, id: str | None) -> str:
        return str(self._links[id].get("Target", "")) if id in self._links else ""

    @cached_property
    def _links(self) -> dict[str | None, Element]:
        folder, file = posixpath.split(self.name)
        if (
            name := posixpath.join(folder, "_rels", f"{file}.rels")
        ) not in self._archive.NameToInfo:
            return {}
        return {link.get("Id"): link for link in parse(self._archive.read(name))}


def parse(xml: bytes) -> Element:
    """Without namespaces, in which strict and ordinary files differ. `r:id` becomes `link_id`.

    Content that is there twice, for newer and for older programs, is kept once.
    """
    root = etree.fromstring(xml, _XML)
    for element in root.iter(etree.Element):
        element.tag = element.tag.rpartition("}")[2]
        for key, text in element.items():
            space, _, name = key.rpartition("}")
            if space:
                element.set(f"link_{name}" if space.endswith("relationships") else name, text)
    for choices in list(root.iter("AlternateContent")):
        del choices[1:]
    etree.strip_tags(root, "AlternateContent", "Choice", "Fallback")
    return root


def value(element: Element, path: str, default: str = "") -> str:
    """The `val` of the element at `path`."""
    found = None if element is None else element.find(path)
    return default if found is None else str(found.get("val", default))


def is_on(element: Element, attribute: str = "val", default: str = "1") -> bool:
    return element is not None and element.get(attribute, default) in ("1", "true", "on")


def in_font(text: str, font: str | None) -> str:
    """What Symbol or Wingdings shows for the letters, such as μ for `m`."""
    return text.translate(_symbols(font)) if font else text


def in_script(text: str, sign: str) -> str:
    """Raised (`^`) or lowered (`_`) digits stay apart from the others, or 10² would be 102."""
    if not text.strip(f"{_FIGURES} "):
        return text.translate(str.maketrans(_FIGURES, _SCRIPTS[sign]))
    return f"{sign}({text})" if any(map(str.isdigit, text)) else text


def equation(element: Element) -> str:
    """Office's mathematics on one line, such as `(a+b)/2`."""
    tag = element.tag
    if tag == "t":
        return str(element.text or "")
    if tag == "del" or tag.endswith("Pr"):
        return ""
    inner = [(child.tag, equation(child)) for child in element]
    operands = {name: grouped(text) for name, text in inner}
    if tag in _EQUATIONS:
        return re.sub(r"{(\w+)}", lambda slot: operands.get(slot[1], ""), _EQUATIONS[tag])
    if tag == "d":
        inside = value(element, "dPr/sepChr", "|").join(text for name, text in inner if name == "e")
        return value(element, "dPr/begChr", "(") + inside + value(element, "dPr/endChr", ")")
    if tag == "rad":
        return f"{in_script(operands.get('deg', ''), '^')}√{operands.get('e', '')}"
    if tag == "nary":
        ends = (
            sign + operands[end] for sign, end in (("_", "sub"), ("^", "sup")) if operands.get(end)
        )
        return f"{value(element, 'naryPr/chr', '∫')}{''.join(ends)} {operands.get('e', '')}"
    if tag in ("acc", "bar"):
        accent = value(element, "accPr/chr", "\u0302") if tag == "acc" else "\u0305"
        return operands.get("e", "") + accent
    return joined([text for _, text in inner], _JOINERS.get(tag, ""))


def grouped(operand: str) -> str:
    is_one = re.fullmatch(r"[\d.,]*|[^\W\d]+|.|\([^()]*\)", operand)
    return operand if is_one else f"({operand})"


def joined(terms: list[str], joiner: str = "") -> str:
    """A fraction or a power is set apart from its neighbours, or 2½ would be 21/2."""
    terms = [term for term in terms if term]
    if joiner or len(terms) == 1:
        return joiner.join(terms)
    spaced = (f" {term} " if re.search(r".[/^_].|√.", term) else term for term in terms)
    return " ".join("".join(spaced).split())


@cache
def _symbols(font: str) -> dict[int, int]:
    """Office stores a symbol either as a letter or as that letter's code plus 0xF000."""
    own = {code: symbol for (name, code), symbol in dingbats.items() if name == font}
    if font == "Symbol":
        own.pop(ord("-"))  # A minus sign, which nobody searches for.
    return own | {0xF000 + code: own.get(code, code) for code in range(32, 256) if own}
