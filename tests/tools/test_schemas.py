"""Schemas in the form that providers take, and arguments that a model has quoted."""

import pytest
from jsonschema import Draft202012Validator

from holodeck.tools.leniency import as_meant
from holodeck.tools.schemas import portable

TEXT, NUMBER = {"type": "string"}, {"type": "integer"}
LIST = {"type": "array", "items": NUMBER}


def needing(**properties):
    return {"properties": properties, "required": list(properties), "additionalProperties": False}


@pytest.mark.parametrize(
    ("schema", "required", "good", "bad"),
    [
        ({"anyOf": [needing(a=TEXT), needing(b=NUMBER)]}, [], [{"a": ""}, {"b": 1}], {"b": ""}),
        (
            {"oneOf": [needing(kind={"const": 1}, a=TEXT), needing(kind={"const": 2})]},
            ["kind"],
            [{"kind": 1, "a": ""}, {"kind": 2}],
            {"kind": 3},
        ),
        (
            {"properties": {"a": NUMBER}, "allOf": [{"properties": {"a": {"minimum": 1}}}]},
            [],
            [{"a": 1}],
            {"a": 0},
        ),
        (
            {"$ref": "#/$defs/A", "$defs": {"A": needing(a=TEXT) | {"allOf": [{"$ref": "#"}]}}},
            ["a"],
            [{"a": ""}],
            {"a": 1},
        ),
        (
            {"anyOf": [needing(a=TEXT), needing(b={"$ref": "#/anyOf/0/properties/a"})]},
            [],
            [{"b": ""}],
            {"b": 1},
        ),
        ({"properties": {"a": TEXT}, "not": {"required": ["b"]}}, [], [{}], {"a": 1}),
    ],
)
def test_a_combined_schema_becomes_one_object_that_takes_what_it_took(schema, required, good, bad):
    result = portable(schema)
    assert result.keys() <= {"type", "properties", "required", "$defs"}
    assert (result["type"], result["required"]) == ("object", required)
    assert all(map(Draft202012Validator(result).is_valid, good))
    assert not Draft202012Validator(result).is_valid(bad)


@pytest.mark.parametrize(
    ("schema", "given", "meant"),
    [
        (LIST, "[1]", [1]),
        (LIST, ["1"], [1]),
        ({"anyOf": [{"$ref": "#/$defs/List"}, {"type": "null"}]}, '["1"]', [1]),
        ({"type": "object", "additionalProperties": LIST}, '{"a": "[1]"}', {"a": [1]}),
        ({"type": "boolean"}, "false", False),
        ({"enum": [1, 2]}, "2", 2),
        (NUMBER, "1234567890123456789", 1234567890123456789),
        *[(each, "[1]", "[1]") for each in (TEXT, NUMBER, {}, True, {"anyOf": [LIST, TEXT]})],
        *[(LIST, each, each) for each in ("red", "[NaN]", "[" * 101 + "]" * 101)],
        ({"$ref": "#/properties/it"}, "1", "1"),
        ({"$ref": "#/nothing"}, "1", "1"),
        ({"enum": ["m²", 2]}, "m2", "m²"),
        ({"enum": ["m²", "m2"]}, "m2", "m2"),
        ({"enum": ["m²", "m₂"]}, "m2", "m2"),
        ({"properties": {"a\u200cb": NUMBER}}, {"ab": "1"}, {"a\u200cb": 1}),
        ({"properties": {"m²": NUMBER}}, {"m2": 1, "m²": 2}, {"m2": 1, "m²": 2}),
    ],
)
def test_arguments_are_changed_only_where_the_schema_shows_what_was_meant(schema, given, meant):
    root = {"properties": {"it": schema}, "$defs": {"List": LIST}}
    assert as_meant({"it": given}, root, root) == {"it": meant}
