"""The table of nodes, whose rows expire by the server's clock."""

from holodeck.store import heartbeats
from holodeck.store.postgres.database import Database


class PostgresNodes:
    """A `NodeTable`."""

    def __init__(self, database: Database, agent: str) -> None:
        self._database = database
        self._agent = agent

    async def renew(self, node: str) -> None:
        await self._database.probe(
            """INSERT INTO holodeck.nodes VALUES ($1, $2, now() + make_interval(secs => $3))
            ON CONFLICT (name) DO UPDATE SET expires_at = excluded.expires_at""",
            *(node, self._agent, heartbeats.LIFETIME),
        )

    async def remove(self, node: str) -> None:
        await self._database.probe("DELETE FROM holodeck.nodes WHERE name = $1", node)

    async def has(self, node: str) -> bool:
        """A restart gives every node a whole lifetime in which to come back."""
        query = """SELECT 1 FROM holodeck.nodes WHERE name = $1
            AND now() < greatest(expires_at, pg_postmaster_start_time() + make_interval(secs => $2))
            """
        return bool(await self._database.fetch(query, node, heartbeats.LIFETIME))

    async def names(self) -> list[str]:
        query = "SELECT name FROM holodeck.nodes WHERE agent = $1 AND now() < expires_at"
        return [name for (name,) in await self._database.fetch(query, self._agent)]

    async def forget_the_dead(self) -> None:
        """Remove what killed nodes left behind. Their open turns are found by their rows."""
        await self._database.probe(
            """WITH dead AS (
                DELETE FROM holodeck.nodes WHERE expires_at < now() - interval '1 day'
                RETURNING name
            ), unread AS (
                DELETE FROM holodeck.mail WHERE sent_at < now() - interval '1 minute'
            ) DELETE FROM holodeck.leases WHERE node IN (SELECT name FROM dead)"""
        )
