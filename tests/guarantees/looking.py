"""Looks at a runtime's SQLite file as another process would, and at what a turn said."""

import sqlite3
from contextlib import closing, contextmanager

from holodeck import TextChunk


def stored(tmp_path):
    """Every stored batch, read as another process would."""
    with closing(sqlite3.connect(tmp_path / ".holodeck/sessions.db")) as db:
        return b"".join(body for (body,) in db.execute("SELECT body FROM batches")).decode()


@contextmanager
def locked(tmp_path):
    with closing(sqlite3.connect(tmp_path / ".holodeck/sessions.db")) as db:
        db.execute("BEGIN IMMEDIATE")
        yield


def said(events):
    return "".join(event.text for event in events if isinstance(event, TextChunk))
