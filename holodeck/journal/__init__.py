"""A conversation's records, and every decision that follows from them. Nothing here does I/O."""
