"""The results of `holodeck test`, in the terminal and as files."""
