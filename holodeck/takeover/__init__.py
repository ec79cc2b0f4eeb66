"""People behind the agent: the queue for a person, their acts, and the tool that asks for one."""
