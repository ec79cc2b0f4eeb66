"""An index in a vector database, which replicas on many machines share.

protocol  the little that is asked of a database; pgvector and chroma provide it
shared    editions: how one is published, and how a process follows them
"""
