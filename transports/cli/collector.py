"""Sets the garbage collector for a server, which makes many objects that last."""

import gc


def starting() -> None:
    """Nearly all that imports make is kept, so to look it over would only delay the start."""
    gc.set_threshold(1_000_000)


def started() -> None:
    gc.freeze()  # No later collection need look at the SDKs again.
    gc.set_threshold(20_000)  # At the default of 700, most would only see turns that still run.
