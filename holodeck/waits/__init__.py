"""What is waited for, outside any one session: approvals, times and places in the queue."""
