"""The store in PostgreSQL, which is all that several nodes need.

settings  reads the URL
database  the connections, and how a statement rides out their loss
schema    the tables and functions, and their migrations
store     journals, blobs and rows; words is their index for search
nodes     who is alive; leases says who hosts which session
calls     requests between nodes, which mail carries and sealing keeps private
"""

from holodeck.store.postgres.store import PostgresStore

__all__ = ["PostgresStore"]
