"""The caller's wishes for the slow steps of start-up: downloading models and indexing documents."""

from collections.abc import Callable

from msgspec import Struct

from holodeck.messages.values import Progress


class Startup(Struct, frozen=True):
    force_ingest: bool = False
    on_progress: Callable[[Progress], None] | None = None

    def report(self, progress: Progress) -> None:
        """Pass progress on. This may be called from any thread."""
        if self.on_progress:
            self.on_progress(progress)
