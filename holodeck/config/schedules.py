"""The `schedules` section of an agent file: messages that a server sends by the clock."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Annotated
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError

from holodeck.config.keys import Key, loose
from holodeck.config.section import Mistakes, Section, Text
from holodeck.config.unknown_keys import hint
from holodeck.messages.errors import InvalidRequestError
from holodeck.messages.keys import check_id

_CRON_FORM = 'Give minute, hour, day, month and weekday in quotes, such as "0 9 * * MON-FRI".'
_MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
_WEEKDAYS = ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT")
_FIELDS: list[tuple[range, tuple[str, ...]]] = [
    (range(60), ()),
    (range(24), ()),
    (range(1, 32), ()),
    (range(1, 13), _MONTHS),
    (range(7), _WEEKDAYS),
]
"""The numbers that each of cron's fields takes, and their names."""


class Schedule(Section, frozen=True, kw_only=True):
    """A message that `holodeck serve` sends at each tick."""

    name: Annotated[Text, Key("Unique among the agent's schedules.")]
    cron: Annotated[Text, Key('Minute, hour, day, month and weekday, such as "0 9 * * MON-FRI".')]
    message: Annotated[Text, Key("What is sent to the agent.")]
    timezone: Annotated[Text, Key("The clock that cron follows, such as Europe/Berlin.")] = "UTC"
    owner: Annotated[Text, Key("Whose conversation gets the message.")] = "default"
    session: Annotated[Text | None, Key("One conversation for all ticks, not one each.")] = None

    def mistakes(self) -> Mistakes:
        if objection := _cron_objection(self.cron):
            yield "cron", objection
        if objection := _timezone_objection(self.timezone):
            yield "timezone", objection
        for key, value in [("name", self.name), ("owner", self.owner), ("session", self.session)]:
            try:
                if value is not None:
                    check_id(value, "")
            except InvalidRequestError as error:
                yield key, str(error).strip()


def _cron_objection(cron: str) -> str | None:
    if (fields := len(cron.split())) != 5:  # cronsim would take a sixth, for seconds.
        return f"must have five fields, not {fields}. {_CRON_FORM}"
    try:
        first_tick = next(CronSim(cron, datetime.now(UTC)), None)
    except CronSimError as error:
        if advice := next(_backward_ranges(cron), None):
            return advice
        return f"its {str(error).removeprefix('Bad ')} can never match. {_CRON_FORM}"
    except ValueError:
        return f"has too long a number. {_CRON_FORM}"
    return None if first_tick else "never fires: no date has that day, month and weekday."


def _backward_ranges(cron: str) -> Iterator[str]:
    """Cron's week starts on Sunday, so `SAT-SUN` runs backward, as the hours `22-2` do."""
    for field, (numbers, names) in zip(cron.upper().split(), _FIELDS, strict=True):
        for first, last, step in re.findall(r"(\w+)-(\w+)(?:/([1-9]\d?))?", field):
            values = [*names] if first in names else [*map(str, numbers)]
            if first in values and last in values[: (start := values.index(first))]:
                meant = (values[start:] + values[: values.index(last) + 1])[:: int(step or 1)]
                yield f"the range {first}-{last} runs backward. Write {','.join(meant)}."


def _timezone_objection(name: str) -> str | None:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        zones = sorted(available_timezones())
        meant = [zone for zone in zones if f"/{loose(zone)}".endswith(f"/{loose(name)}")]
        advice = f" Did you mean {meant[0]}?" if meant else hint(name, zones)
        return f"must be the name of a time zone, such as Europe/Berlin or UTC.{advice}"
    return None
