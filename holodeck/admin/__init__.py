"""What is done to stored conversations: searching, inspecting, importing and deleting."""
