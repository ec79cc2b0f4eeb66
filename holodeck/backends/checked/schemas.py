"""Finds where a reply does not fit a JSON Schema, in bounded time, since a caller may write it."""

import time
from collections.abc import Callable, Iterator
from typing import Any

import msgspec
import regex  # type: ignore[import-untyped]
from jsonschema import Draft202012Validator, SchemaError, ValidationError
from jsonschema.exceptions import best_match
from jsonschema.validators import extend, validator_for
from referencing import Registry

from holodeck.messages.errors import InvalidRequestError, TooLargeError
from holodeck.messages.values import MAX_NESTING, nests_too_deeply

MAX_SCHEMA_BYTES = 64 << 10
CHECK_SECONDS = 5.0

Keyword = Callable[[Any, Any, Any, Any], Iterator[ValidationError]]


def mistake_in(value: object, schema: dict[str, Any]) -> ValidationError | None:
    """Raises if the schema cannot be used, or takes too long."""
    deadline = time.monotonic() + CHECK_SECONDS

    def seconds_left() -> float:
        if (left := deadline - time.monotonic()) <= 0:
            raise TimeoutError(f"checking took over {CHECK_SECONDS:g} s")
        return left

    def timed(keyword: Keyword) -> Keyword:
        def check(*arguments: Any) -> Iterator[ValidationError]:
            seconds_left()
            return keyword(*arguments)

        return check

    def pattern(_: Any, wanted: str, text: Any, __: Any) -> Iterator[ValidationError]:
        # `re` has no timeout, and holds up every thread while it backtracks.
        if isinstance(text, str) and not regex.search(
            wanted, text, timeout=seconds_left(), concurrent=True
        ):
            yield ValidationError(f"{text!r} does not match {wanted!r}")

    dialect = validator_for(schema, Draft202012Validator)
    keywords = {name: timed(keyword) for name, keyword in dialect.VALIDATORS.items()}
    bounded = extend(dialect, keywords | {"pattern": pattern})  # type: ignore[no-untyped-call]
    # With a registry of its own, a validator fetches no `$ref` from the network.
    validator = bounded(_without_dialect(schema), registry=Registry())
    found: ValidationError | None = best_match(validator.iter_errors(value))
    return found


def check_callers_schema(schema: dict[str, Any]) -> None:
    """Refuse what is no JSON Schema, and what `mistake_in` could not bound."""
    if nests_too_deeply(schema):
        raise InvalidRequestError(f"response_format nests over {MAX_NESTING} deep.")
    encoded = msgspec.json.encode(_without_dialect(schema))
    if len(encoded) > MAX_SCHEMA_BYTES:
        raise TooLargeError(f"response_format takes over {MAX_SCHEMA_BYTES >> 10} KB.")
    if b'"patternProperties":' in encoded or b'"$schema":' in encoded:
        raise InvalidRequestError(
            "response_format cannot use patternProperties, nor $schema below its top."
        )
    try:
        is_named = isinstance(schema.get("$schema"), str)
        validator_for(schema if is_named else {}, Draft202012Validator).check_schema(schema)
    except SchemaError as error:
        raise InvalidRequestError(
            f"response_format is not a JSON Schema: at {error.json_path}, {error.message[:300]}."
        ) from None


def _without_dialect(schema: dict[str, Any]) -> dict[str, Any]:
    """At a `$ref` to a schema that names one, the library would go back to its own validator."""
    return {name: part for name, part in schema.items() if name != "$schema"}
