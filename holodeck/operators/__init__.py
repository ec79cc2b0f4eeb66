"""For those who look after everyone's conversations: the list, the figures and the audit log."""
