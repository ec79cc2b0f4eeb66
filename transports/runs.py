"""Reads a run, and waits for a turn of it, for any transport."""

from holodeck import NotFoundError, Run, Session, Turn


async def read_run(session: Session, run_id: str | None) -> Run:
    """The named run, or else the latest."""
    if run := await session.run(run_id):
        return run
    named = f" {run_id!r}" if run_id else ""
    raise NotFoundError(f"Session {session.id!r} has no run{named}.")


async def until_ended(turn: Turn) -> None:
    """Unlike `result`, this does not raise for a turn that fails."""
    async for _ in turn.batches():
        pass
