"""The caller's wishes for a backend's start: downloads, indexing and a kernel of their own."""

from collections.abc import Awaitable, Callable
from typing import Any

from msgspec import Struct

from holodeck.messages.values import Progress


class Startup(Struct, frozen=True):
    """What a backend is given for its start, beside the agent."""

    force_ingest: bool = False
    on_progress: Callable[[Progress], None] | None = None
    kernel: object = None
    """An embedder's own `semantic_kernel.Kernel`. Prompt tools and judges never get it."""
    is_fallback: bool = False
    """A fallback model gets that kernel's plugins and filters, but not its chat service."""
    is_summariser: bool = False
    """The writer of summaries gets that chat service, but no plugin."""
    is_only_indexing: bool = False
    """As in `holodeck index`, which fails where a server would go on with the published index."""

    input_schema: Callable[[str], Awaitable[dict[str, Any] | None]] | None = None
    """Says what a member of the team takes, so that the tool which calls it can."""

    def report(self, progress: Progress) -> None:
        """Pass progress on. This may be called from any thread."""
        if self.on_progress:
            self.on_progress(progress)
