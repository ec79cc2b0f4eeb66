"""`type: code`: the model's Python, run in a sandbox."""
