"""The fault run: real servers under random faults, then a check of what their clients were told."""
