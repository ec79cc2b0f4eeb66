"""What a running turn is made of: its feed, its attempts and its backend session."""
