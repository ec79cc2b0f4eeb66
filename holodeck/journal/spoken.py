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
    """As of the last of these records, and on every branch."""
    title = ""
    texts: list[str] = []
    saying: defaultdict[str, list[str]] = defaultdict(list)
    """By turn, the pieces of a reply, which may part in the middle of a word."""
    for record in records:
        if isinstance(record, TextSaid):
            saying[record.turn_id].append(record.text)
        elif isinstance(record, _ENDS_TEXT):
            texts.append("".join(saying.pop(record.turn_id, ())))
        elif isinstance(record, Rewound):
            saying.pop(record.turn_id, None)
        elif isinstance(record, TurnAccepted) and record.message:
            texts += [record.message.content, *(file.name for file in record.message.files)]
        elif isinstance(record, Renamed):
            title = record.title
        elif isinstance(record, Cleared):
            title, texts = "", []
            saying.clear()
    return "\n".join([title, *texts, *map("".join, saying.values())])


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
