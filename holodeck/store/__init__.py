"""Where journals are kept."""

from holodeck.store.protocol import Batch, ConflictError, Entry, Key, Store, Stored

__all__ = ["Batch", "ConflictError", "Entry", "Key", "Store", "Stored"]
