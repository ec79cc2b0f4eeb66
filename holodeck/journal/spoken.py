"""What a conversation is found by: its messages, their files' names, its replies and its title."""

from collections import defaultdict
from collections.abc import Sequence

from holodeck.journal.records import (
    CallStarted,
    Cleared,
    ModelReplied,
    Record,
    Renamed,
    Rewound,
    TextSaid,
    TurnAccepted,
    TurnBegan,
    Waiting,
)

_ENDS_TEXT = TurnBegan | ModelReplied | CallStarted | Waiting


def spoken(records: Sequence[Record]) -> str:
    return "\n".join(text for _, text in sayings(records))


def sayings(records: Sequence[Record]) -> list[tuple[str, str]]:
    """Each text after its turn's id, as of the last of these records, and on every branch."""
    title = ""
    texts: list[tuple[str, str]] = []
    saying: defaultdict[str, list[str]] = defaultdict(list)
    """By turn, the pieces of a reply, which may part in the middle of a word."""
    for record in records:
        if isinstance(record, TextSaid):
            saying[record.turn_id].append(record.text)
        elif isinstance(record, _ENDS_TEXT):
            texts.append((record.turn_id, "".join(saying.pop(record.turn_id, ()))))
        elif isinstance(record, Rewound):
            saying.pop(record.turn_id, None)
        elif isinstance(record, TurnAccepted) and record.message:
            said = [record.message.content, *(file.name for file in record.message.files)]
            texts += [(record.turn_id, text) for text in said]
        elif isinstance(record, Renamed):
            title = record.title
        elif isinstance(record, Cleared):
            title, texts = "", []
            saying.clear()
    return [("", title), *texts, *((turn, "".join(pieces)) for turn, pieces in saying.items())]


def only_adds(latest: Sequence[Record]) -> bool:
    """Whether these records leave what came before them as it was, to the last word."""
    between_texts = set()
    for record in latest:
        if isinstance(record, Renamed | Cleared | Rewound):
            return False
        if isinstance(record, _ENDS_TEXT):
            between_texts.add(record.turn_id)
        elif isinstance(record, TextSaid) and record.turn_id not in between_texts:
            return False
    return True
