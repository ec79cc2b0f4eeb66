"""Function tools: Python functions from the agent's folder."""
