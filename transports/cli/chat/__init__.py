"""The dialogue of `holodeck chat`: what is typed, and what the screen shows of a turn."""
