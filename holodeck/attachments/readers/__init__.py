"""One module for each format, whose `read(job, omissions)` yields the document's parts.

Only the worker imports them, each when a file of its format comes. The other modules here hold
what several formats share.
"""
