"""Conversations at run time: the supervisor, the session actors and the journal that they write."""
