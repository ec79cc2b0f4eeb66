"""What each owner spends, and the limits on it."""
