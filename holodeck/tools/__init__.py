"""The tools of an agent file, in one shape for both backends."""
