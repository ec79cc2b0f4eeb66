"""Reads the text files that users write."""

import io
from pathlib import Path

from holodeck.messages.errors import ConfigError

MAX_FILE_BYTES = 4 << 20


def read_text(path: str | Path, limit: int = MAX_FILE_BYTES) -> str:
    """The text of a UTF-8 file of at most `limit` bytes, with `\\n` for every line ending."""
    try:
        with Path(path).open("rb") as file:
            data = file.read(limit + 1)
        if len(data) > limit:
            raise ConfigError(f"{path} is larger than {limit / (1 << 20):g} MB, the limit.")
        return io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig").read()
    except FileNotFoundError:
        raise ConfigError(f"{path} does not exist.") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise ConfigError(f"{path} cannot be read: {error.strerror}.") from None
