"""Collects what a reader leaves out, and words the notices."""

from collections import defaultdict

_MOST_PLACES = 10


class Omissions:
    """Each kind of content that was left out, with the places where it is."""

    def __init__(self) -> None:
        self._places = defaultdict[str, dict[str, None]](dict)

    def add(self, kind: str, place: str = "") -> None:
        """`kind` is a plural, such as `comments`."""
        self._places[kind][place] = None

    def notices(self) -> tuple[str, ...]:
        return tuple(
            f"has {kind}, which were left out{_listed([*filter(None, places)])}"
            for kind, places in self._places.items()
        )


def _listed(places: list[str]) -> str:
    more = f" and {len(places) - _MOST_PLACES:,} more" if len(places) > _MOST_PLACES else ""
    return f": {', '.join(places[:_MOST_PLACES])}{more}" if places else ""
