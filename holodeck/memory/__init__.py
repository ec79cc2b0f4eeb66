"""What an agent remembers of an owner, from one conversation to the next."""
