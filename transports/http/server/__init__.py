"""The processes and sockets of `holodeck serve`. A mounted app needs none of them."""
