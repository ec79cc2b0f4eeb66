"""The commands, each in a module of its name, and the flags that they share."""
