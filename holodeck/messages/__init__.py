"""The plain data that crosses every boundary: commands, events, values, views and errors."""
