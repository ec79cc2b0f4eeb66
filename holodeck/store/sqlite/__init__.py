"""The store in one SQLite file, which the processes of one machine can share.

file      its format, and how it is opened
threads   the reader and the writer; reserve lets the writer delete on a full disk
store     journals, blobs and rows; words is their index for search
presence  which processes have it open
"""

from holodeck.store.sqlite.store import SqliteStore

__all__ = ["SqliteStore"]
