"""`holodeck schema`: prints the JSON Schema of an agent file, for editors."""

import json

from holodeck.config import agent_file_schema


def schema() -> None:
    print(schema_text(), end="", flush=True)


def schema_text() -> str:
    return json.dumps(agent_file_schema(), indent=2) + "\n"
