"""What OpenAI refuses on both of its APIs, beyond what its SDK's types say."""

import re

from tests.support.wire import ObjectionError, schema_flaw

_NO_SAMPLING = re.compile(r"o[134]|gpt-[6-9]|gpt-5(-|$)|claude-(sonnet-5|opus-(4.[7-9]|5))")
_EFFORTS = {
    "o3": ("low", "medium", "high"),
    "gpt-5": ("minimal", "low", "medium", "high"),
    "gpt-5.1": ("none", "low", "medium", "high"),
}


def reasons(model):
    return bool(re.match(r"o[134]|gpt-[5-9]", model))


def unsupported(setting, advice=""):
    message = f"Unsupported parameter: '{setting}' is not supported with this model.{advice}"
    return ObjectionError(message, setting, "unsupported_parameter")


def check_settings(body):
    if body["model"].startswith("claude-sonnet-4-5"):
        message = f"The model `{body['model']}` does not exist or you do not have access to it."
        raise ObjectionError(message, code="model_not_found", status=404)
    for setting, highest in (("temperature", 2), ("top_p", 1)):
        if setting in body and _NO_SAMPLING.match(body["model"]):
            raise unsupported(setting)
        if not 0 <= body.get(setting, 0) <= highest:
            raise ObjectionError(f"Invalid '{setting}': decimal out of range.", setting)


def check_effort(model, effort, setting):
    levels = _EFFORTS.get(model)
    if effort and levels and effort not in levels:
        raise ObjectionError(
            f"Unsupported value: '{effort}' is not supported with the '{model}' model. "
            f"Supported values are: {', '.join(map(repr, levels))}.",
            setting,
            "unsupported_value",
        )


def check_functions(functions):
    for function in functions:
        check_name(function["name"])
        schema = function.get("parameters") or {"type": "object"}
        if schema.get("type") != "object" or schema.keys() & {"anyOf", "oneOf", "allOf", "not"}:
            raise ObjectionError(
                f"Invalid schema for function '{function['name']}': schema must have type 'object' "
                "and not have 'oneOf'/'anyOf'/'allOf'/'enum'/'not' at the top level.",
                "tools",
                "invalid_function_parameters",
            )
        if flaw := schema_flaw(schema) or _array_without_items(schema):
            message = f"Invalid schema for function '{function['name']}': {flaw}."
            raise ObjectionError(message, "tools", "invalid_function_parameters")


def _array_without_items(schema):
    if not isinstance(schema, dict):
        return None
    if "array" in schema.get("type", "") and "items" not in schema:
        return "array schema missing items"
    inner = [*schema.get("properties", {}).values(), *schema.get("anyOf", ()), schema.get("items")]
    return next(filter(None, map(_array_without_items, inner)), None)


def check_name(name):
    if not re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", name):
        raise ObjectionError(f"Invalid function name {name!r}: it does not match the pattern.")


def check_image(url):
    if not re.match(r"data:image/(png|jpeg|gif|webp);base64,", url):
        raise ObjectionError("Invalid image: expected a data URL of a png, jpeg, gif or webp.")


def check_format(asked):
    if asked.get("strict"):
        _check_strict(asked["schema"])


def _check_strict(schema):
    properties = schema.get("properties", {})
    if not schema.keys() & {"type", "$ref", "anyOf"}:
        raise ObjectionError("Invalid schema: it must have a 'type' key.")
    if schema.get("type") == "object" and (
        schema.get("additionalProperties") is not False
        or set(schema.get("required", ())) != set(properties)
    ):
        raise ObjectionError("Invalid schema: an object must be closed, and require every key.")
    inner = [*properties.values(), *schema.get("anyOf", ()), *schema.get("$defs", {}).values()]
    for each in inner + ([schema["items"]] if "items" in schema else []):
        _check_strict(each)
