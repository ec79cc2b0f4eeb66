"""The `schedules` section of an agent file: messages that a server sends by the clock."""

from datetime import UTC, datetime
from typing import Annotated, ClassVar
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError

from holodeck.config.keys import Key, loose
from holodeck.config.section import Mistakes, Section, Text
from holodeck.config.unknown_keys import hint
from holodeck.messages.errors import InvalidRequestError
from holodeck.messages.keys import check_id

_CRON_FORM = 'Give minute, hour, day, month and weekday in quotes, such as "0 9 * * MON-FRI".'


class Schedule(Section, frozen=True, kw_only=True):
    """A message that `holodeck serve` sends at each tick."""

    strict: ClassVar[bool] = True  # Without its `timezone`, it would fire at the wrong hour.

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
        return f"its {str(error).removeprefix('Bad ')} can never match. {_CRON_FORM}"
    except ValueError:
        return f"has too long a number. {_CRON_FORM}"
    return None if first_tick else "never fires: no date has that day, month and weekday."


def _timezone_objection(name: str) -> str | None:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        zones = sorted(available_timezones())
        meant = [zone for zone in zones if f"/{loose(zone)}".endswith(f"/{loose(name)}")]
        advice = f" Did you mean {meant[0]}?" if meant else hint(name, zones)
        return f"must be the name of a time zone, such as Europe/Berlin or UTC.{advice}"
    return None
