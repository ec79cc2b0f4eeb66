"""The ways in: each publishes commands, subscribes to events and translates."""
