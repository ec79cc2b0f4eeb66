"""The numbers that a program puts before the items of a list, such as `2.1` or `(iv)`."""

import re
from collections import defaultdict

from holodeck.attachments.readers.office import Element, is_on, value

_ROMAN = {"m": 1000, "cm": 900, "d": 500, "cd": 400, "c": 100, "xc": 90, "l": 50, "xl": 40}
_ROMAN |= {"x": 10, "ix": 9, "v": 5, "iv": 4, "i": 1}
_ALPHABETS = {
    "Letter": "abcdefghijklmnopqrstuvwxyz",
    "russian": "абвгдежзиклмнопрстуфхцчшщыэюя",
    "hebrew2": "אבגדהוזחטיכלמנסעפצקרשת",
    "arabicAlpha": "أبتثجحخدذرزسشصضطظعغفقكلمنهوي",
}


def numeral(number: int, style: str) -> str:
    """`style` is one of Word's, such as `lowerRoman`. The rarer ones are given in digits."""
    text = "" if style == "none" else str(number).zfill(2 if style == "decimalZero" else 1)
    if not 0 < number < 4000:
        return text
    if style.endswith("Roman"):
        text = ""
        for letters, worth in _ROMAN.items():
            times, number = divmod(number, worth)
            text += letters * times
    elif alphabet := next((_ALPHABETS[name] for name in _ALPHABETS if name in style), None):
        rounds, place = divmod(number - 1, len(alphabet))
        text = alphabet[place] * (rounds + 1)
    return text.upper() if "upper" in style.lower() else text


class WordLists:
    """Counts a Word file's numbered paragraphs, which must be given in order."""

    def __init__(self, numbering: Element) -> None:
        self._lists = {each.get("numId"): each for each in numbering.iter("num")}
        self._kinds = {each.get("abstractNumId"): each for each in numbering.iter("abstractNum")}
        owners = {value(kind, "styleLink"): kind for kind in self._kinds.values()}
        for id, kind in self._kinds.items():
            if style := value(kind, "numStyleLink"):
                self._kinds[id] = owners.get(style, kind)
        # Lists of one kind go on from each other, unless one says where it starts.
        self._counts = defaultdict[Element, dict[int, int]](dict)
        self._started: set[tuple[str, int]] = set()

    def label(self, id: str, depth: int) -> str | None:
        """None for a paragraph that is in no list, and nothing for one with a bullet."""
        own: Element = self._lists.get(id)
        if (kind := self._kinds.get(value(own, "abstractNumId"))) is None:
            return None

        def level(depth: int) -> Element:
            changed = own.find(f"lvlOverride[@ilvl='{depth}']/lvl")
            return kind.find(f"lvl[@ilvl='{depth}']") if changed is None else changed

        def start(depth: int) -> int:
            return int(value(level(depth), "start", "0"))

        counts = self._counts[kind]
        restart = value(own, f"lvlOverride[@ilvl='{depth}']/startOverride")
        if restart and (id, depth) not in self._started:
            counts[depth] = int(restart)
        else:
            counts[depth] = counts[depth] + 1 if depth in counts else start(depth)
        self._started.add((id, depth))
        for above in range(depth):
            counts.setdefault(above, start(above))
        for below in [each for each in counts if each > depth]:
            if depth < int(value(level(below), "lvlRestart", str(below))):
                del counts[below]
        if (current := level(depth)) is None or value(current, "numFmt") == "bullet":
            return ""

        def fill(slot: re.Match[str]) -> str:
            named = int(slot[1]) - 1
            style = "decimal" if is_on(current.find("isLgl")) else value(level(named), "numFmt")
            return numeral(counts.get(named, start(named)), style)

        return re.sub(r"%([1-9])", fill, value(current, "lvlText")).strip() or None
