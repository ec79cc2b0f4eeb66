"""How anything is written to a terminal, and how a command ends."""
