"""The table of leases, in which a session's row holds the name of its node."""

from holodeck.store.postgres.columns import KEYED, columns, nonce
from holodeck.store.postgres.database import Database
from holodeck.store.protocol import Key
from holodeck.store.shared import Lease


class PostgresLeases:
    """A revision is its writer's nonce, so a write that is repeated finds itself and succeeds."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def read(self, key: Key) -> Lease | None:
        query = f"SELECT node, revision FROM holodeck.leases WHERE {KEYED}"
        rows = await self._database.fetch(query, *columns(key))
        return Lease(*rows[0]) if rows else None

    async def write(self, key: Key, node: str, expected_revision: int) -> int:
        if expected_revision:
            statement = f"""UPDATE holodeck.leases SET node = $5, revision = $6
                WHERE {KEYED} AND revision IN ($6, $7) RETURNING revision"""
        else:
            statement = """INSERT INTO holodeck.leases VALUES ($1, $2, $3, $4, $5, $6)
                ON CONFLICT (agent, owner, kind, id) DO UPDATE SET node = $5
                WHERE leases.revision IN ($6, $7) RETURNING revision"""
        values = (*columns(key), node, nonce(), expected_revision)
        return await self._database.value(statement, *values) or 0

    async def remove(self, key: Key, revision: int) -> None:
        statement = f"DELETE FROM holodeck.leases WHERE {KEYED} AND revision = $5"
        await self._database.fetch(statement, *columns(key), revision)
