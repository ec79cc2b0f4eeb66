"""The hooks, policies and lifespan that an agent file names."""
