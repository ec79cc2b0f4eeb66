"""Finds a tool's source files, and reads each into chunks."""

import logging
import os
import unicodedata
from pathlib import Path

from holodeck.attachments.converter import Converter
from holodeck.attachments.document import DOCUMENT_TYPES
from holodeck.config import read_text
from holodeck.config.schema import HierarchicalTool, VectorstoreTool
from holodeck.messages.errors import ConfigError, InvalidFileError
from holodeck.messages.values import storable
from holodeck.tools.retrieval import records, splitting
from holodeck.tools.retrieval.chunk import Chunk, UnreadableError
from holodeck.tools.threads import in_daemon_thread

Config = VectorstoreTool | HierarchicalTool

MAX_SOURCE_BYTES = 200 * 1024 * 1024
MAX_DOCUMENT_CHARACTERS = 10_000_000

_RECORD_READERS = {
    ".csv": records.from_csv,
    ".tsv": records.from_csv,
    ".json": records.from_json,
    ".jsonl": records.from_json_lines,
    ".ndjson": records.from_json_lines,
}
_SUFFIXES = (".md", ".markdown", ".mdx", ".rst", ".txt", *DOCUMENT_TYPES, *_RECORD_READERS)

logger = logging.getLogger(__name__)


def find(config: Config) -> dict[str, Path]:
    """The files to index, by the names that results give them."""
    source = config.source
    if source.is_file():
        return {storable(source.name): source}
    if not source.is_dir():
        raise ConfigError(f"{source}, the source of {config.name}, does not exist.")

    def warn(error: OSError) -> None:
        logger.warning("%s skips %s: %s.", config.name, error.filename, error.strerror)

    found, unsupported = {}, []
    for parent, folders, files in os.walk(source, onerror=warn):
        folders[:] = sorted(folder for folder in folders if not folder.startswith("."))
        # Office leaves a file that starts with ~$ beside each open document.
        for path in (Path(parent, f) for f in sorted(files) if not f.startswith((".", "~$"))):
            name = storable(path.relative_to(source).as_posix())
            if path.suffix.lower() in _SUFFIXES and path.is_file():
                found[name] = path
            else:
                unsupported.append(name)
    if unsupported:
        more = f" and {len(unsupported) - 10} more" if len(unsupported) > 10 else ""
        listed = ", ".join(unsupported[:10]) + more
        logger.warning("%s skips files of types that it cannot read: %s.", config.name, listed)
    return found


async def read(path: Path, config: Config, max_tokens: int, converter: Converter) -> list[Chunk]:
    """The file's chunks. A fault of the file is an `InvalidFileError` or a `TooLargeError`."""
    if path.suffix.lower() in DOCUMENT_TYPES:
        data = await in_daemon_thread(path.read_bytes)
        document = await converter.convert(str(path), data, MAX_DOCUMENT_CHARACTERS)
        text = "\n\n".join(part.text for part in document.parts)
    else:
        try:
            text = await in_daemon_thread(lambda: read_text(path, MAX_SOURCE_BYTES))
        except ConfigError as error:
            raise InvalidFileError(str(error)) from None
        if "\0" in text:
            raise InvalidFileError(f"{path} holds NUL bytes, so it is not text. Save it as UTF-8.")
    try:
        return await in_daemon_thread(lambda: _split(text, path, config, max_tokens))
    except UnreadableError as error:
        raise InvalidFileError(f"{path} {error}.") from None
    except RecursionError:
        raise InvalidFileError(f"{path} is nested too deeply.") from None


def _split(text: str, path: Path, config: Config, max_tokens: int) -> list[Chunk]:
    text = unicodedata.normalize("NFC", text).replace("\r", "\n").replace("\xa0", " ")
    if isinstance(config, HierarchicalTool):
        tokens = min(config.max_chunk_tokens, max_tokens)
        if config.chunking_strategy == "structure":
            return splitting.by_structure(text, tokens)
        return splitting.by_size(text, tokens)
    reader = _RECORD_READERS.get(path.suffix.lower())
    if reader and (chunks := reader(text, str(path), config)) is not None:
        return chunks
    tokens = min(config.chunk_size, max_tokens)
    share = 0.1 if config.chunk_overlap is None else config.chunk_overlap / config.chunk_size
    return splitting.by_size(text, tokens, min(round(tokens * share), tokens - 1))
