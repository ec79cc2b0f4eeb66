"""Talks to the models that Semantic Kernel drives, each in its own protocol."""
