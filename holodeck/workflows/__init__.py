"""Workflows: agents whose model is code. Each step is a call, and the journal answers old ones."""
