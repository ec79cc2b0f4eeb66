"""Where journals, their blobs and their rows are kept."""

from holodeck.store.protocol import Batch, ConflictError, Entry, Key, Presence, Row, Store, Stored

__all__ = ["Batch", "ConflictError", "Entry", "Key", "Presence", "Row", "Store", "Stored"]
