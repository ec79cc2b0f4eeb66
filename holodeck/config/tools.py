"""The `tools` section of an agent file: one struct for each type of tool."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from msgspec import Meta

from holodeck.config.keys import Key
from holodeck.config.placeholders import depends_on_caller, header_mistakes, names_caller
from holodeck.config.section import (
    EMPTY,
    Count,
    Fraction,
    Mistakes,
    Model,
    NonNegative,
    Positive,
    Section,
    Text,
    run_together,
)
from holodeck.config.unless import read_numbers, schema_mistakes

MOST_FACTS = 500

_Overlap = Annotated[int, Meta(ge=0)]
_HEADERS = Key("Sent with each request. A value may hold {caller.owner} and its like.")
_STARTUP_HEADERS = Key("Sent only at start, when there is no caller to fill `headers`.")
_PARAMETERS = Key("Each argument's schema or type, or one object schema.", typed=dict[str, Any])
_SOURCE = Key(
    "Files, folders or globs to search. `!GLOB` leaves some out.",
    typed=tuple[Path, ...],
)
_TOP_K = Key("The most results.")


class _NotGiven(tuple[str, ...]):
    """No roles because the key is left out, as against a list that is empty by mistake."""


class ApprovalRule(Section, frozen=True, kw_only=True):
    """Who must consent to a call, and when."""

    approvers: Annotated[
        tuple[Text, ...],
        Key("The roles that may answer, in place of the user.", needs_value=True),
    ] = _NotGiven()
    unless: Annotated[
        dict[str, Any],  # Read as any value, so that an argument left blank is not just dropped.
        Key(
            "Arguments, each with a schema. If all fit, nobody is asked.",
            typed=dict[str, dict[str, Any]],
        ),
    ] = EMPTY
    expires_after: Annotated[Positive | None, Key("Seconds until a request is denied.")] = None

    def __post_init__(self) -> None:
        for schema in self.unless.values():
            read_numbers(schema)

    def mistakes(self) -> Mistakes:
        if not (self.approvers or isinstance(self.approvers, _NotGiven)):
            yield "approvers", "is empty. Name a role, or remove the key to let the user answer."
        yield from run_together("approvers", self.approvers, ",;")
        for name, schema in self.unless.items():
            yield from schema_mistakes(schema, f"unless.{name}")


class ToolConfig(Section, frozen=True, kw_only=True, tag_field="type"):
    """What every type of tool has."""

    name: Annotated[Text, Key("Unique among the agent's tools.")]
    description: Annotated[str, Key("What the model is told of the tool.")] = ""
    approval: Annotated[
        Literal["required"] | ApprovalRule | None,
        Key("A person must consent to each call.", needs_value=True),
    ] = None
    recovery: Annotated[
        Literal["rerun"] | None, Key("A call that a crash cut off is safe to run again.")
    ] = None
    roles: Annotated[
        tuple[Text, ...], Key("Only a caller with one of these has the tool.", needs_value=True)
    ] = _NotGiven()

    def is_for(self, roles: Iterable[str]) -> bool:
        """Whether a caller with these roles has the tool."""
        return not self.roles or not set(self.roles).isdisjoint(roles)

    def role_mistakes(self) -> Mistakes:
        if not (self.roles or isinstance(self.roles, _NotGiven)):
            yield "roles", "is empty. Name a role, or remove the key to give everybody the tool."
        yield from run_together("roles", self.roles, ",;")

    @property
    def type(self) -> str:
        return str(self.__struct_config__.tag)


class FunctionTool(ToolConfig, frozen=True, kw_only=True, tag="function"):
    """A Python function."""

    file: Annotated[Path, Key("The Python file.")]
    function: Annotated[Text, Key("The function's name in that file.")]
    parameters: Annotated[dict[str, dict[str, Any]] | None, _PARAMETERS] = None
    timeout: Annotated[Positive | None, Key("Seconds for one call.")] = None


class OAuth(Section, frozen=True, kw_only=True):
    """How to get tokens for a remote MCP server."""

    grant: Annotated[
        Literal["authorization_code", "client_credentials"],
        Key("A person signs in with `holodeck login`, or the agent does as itself."),
    ] = "authorization_code"
    client_id: Annotated[Text | None, Key("A client that you registered with the issuer.")] = None
    client_secret: Annotated[Text | None, Key("That client's secret.")] = None
    issuer: Annotated[str | None, Key("The one authorization server to deal with.")] = None
    scopes: Annotated[tuple[Text, ...], Key("What to ask for, if not what the server names.")] = ()
    redirect_port: Annotated[
        Annotated[int, Meta(ge=1, le=65535)] | None, Key("Where the browser comes back to.")
    ] = None

    def mistakes(self) -> Mistakes:
        is_machine = self.grant == "client_credentials"
        if not self.client_id and (is_machine or self.client_secret):
            yield "client_id", "is missing."
        if is_machine and not self.client_secret:
            yield "client_secret", "is missing, and client_credentials needs it."
        if self.issuer is not None and not _is_address(self.issuer):
            yield "issuer", "must be an address, starting with http:// or https://."
        elif self.client_secret and not self.issuer:
            yield "issuer", "is missing. Without it, the MCP server could say who gets the secret."
        yield from run_together("scopes", self.scopes, ",;")

    def __repr__(self) -> str:
        return f"OAuth(grant={self.grant!r}, client_id={self.client_id!r})"


class McpTool(ToolConfig, frozen=True, kw_only=True, tag="mcp"):
    """The tools of an MCP server."""

    transport: Annotated[Literal["stdio", "http", "sse"], Key("http, given only a url.")] = "stdio"
    command: Annotated[str | None, Key("The server's program.")] = None
    args: Annotated[tuple[str, ...], Key("The program's arguments.")] = ()
    env: Annotated[dict[str, str], Key("Its variables, which win over those of env_file.")] = EMPTY
    env_file: Annotated[Path | None, Key("A .env file of its variables.")] = None
    url: Annotated[str | None, Key("The server's address, for http and sse.")] = None
    headers: Annotated[dict[str, str], _HEADERS] = EMPTY
    startup_headers: Annotated[dict[str, str], _STARTUP_HEADERS] = EMPTY
    oauth: Annotated[OAuth | None, Key("How to sign in, if `holodeck login` needs more.")] = None
    timeout: Annotated[Positive | None, Key("Seconds to start and list its tools.")] = None
    request_timeout: Annotated[Positive, Key("Seconds for one call.")] = 60
    load_tools: Annotated[bool, Key("With false, the server is not started.")] = True
    is_retrieval: Annotated[bool, Key("Its results are retrieval context in tests.")] = False

    @property
    def has_own_authorization(self) -> bool:
        """Whether its headers or its address fill the header that a token would."""
        host = (self.url or "").partition("://")[2].partition("/")[0].partition("?")[0]
        return "@" in host or "authorization" in map(str.lower, self.headers | self.startup_headers)

    def mistakes(self) -> Mistakes:
        if self.oauth and self.transport == "stdio":
            yield "oauth", "is only for a server with a `url`."
        elif self.oauth and self.has_own_authorization:
            yield "oauth", "cannot go with an Authorization header, or a password in `url`."
        if self.transport == "stdio":
            if not self.command:
                yield "command", "is missing. Give the server's program, such as npx, or a `url`."
        elif not _is_address(self.url or ""):
            yield "url", "must be the server's address, starting with http:// or https://."
        if self.transport == "stdio" and depends_on_caller(self.headers):
            yield "headers", "cannot carry a caller to a stdio server, which all callers share."
        yield from _placeholder_mistakes(self, "url", "command", "args", "env")


class PromptTool(ToolConfig, frozen=True, kw_only=True, tag="prompt"):
    """A template that is filled with the arguments and sent to a model."""

    template: Annotated[str, Key("Text with {{name}} slots.")] = ""
    file: Annotated[Path | None, Key("A file that holds the template.", fills="template")] = None
    parameters: Annotated[dict[str, dict[str, Any]], _PARAMETERS] = EMPTY
    model: Annotated[Model | None, Key("The model to ask, if not the agent's.")] = None

    def mistakes(self) -> Mistakes:
        if not self.template.strip():
            yield "template", "is missing. Give `template` or `file`."


class OpenApiTool(ToolConfig, frozen=True, kw_only=True, tag="openapi"):
    """The operations of a REST API."""

    spec: Annotated[Text, Key("The OpenAPI document: a URL, or a path from the agent's folder.")]
    url: Annotated[str | None, Key("The API's address, if not the one in the document.")] = None
    headers: Annotated[dict[str, str], _HEADERS] = EMPTY
    startup_headers: Annotated[dict[str, str], _STARTUP_HEADERS] = EMPTY
    operations: Annotated[tuple[str, ...] | None, Key("The ones to offer, if not all.")] = None
    timeout: Annotated[Positive, Key("Seconds for one call.")] = 60

    def mistakes(self) -> Mistakes:
        if self.url is not None and not _is_address(self.url):
            yield "url", "must be the API's address, starting with http:// or https://."
        if self.operations == ():
            yield "operations", "is empty. Name some, or remove the key to offer them all."
        yield from run_together("operations", self.operations, ",;")
        yield from _placeholder_mistakes(self, "url", "spec")


class AgentTool(ToolConfig, frozen=True, kw_only=True, tag="agent"):
    """Another agent, which is asked to do a task or is handed the conversation."""

    DEFAULT_TIMEOUT: ClassVar[float] = 600

    file: Annotated[Path | None, Key("Its agent file.")] = None
    url: Annotated[str | None, Key("Its address, if it is served over A2A.")] = None
    headers: Annotated[dict[str, str], _HEADERS] = EMPTY
    timeout: Annotated[Positive | None, Key("Seconds for one call to a `url`.")] = None
    remember: Annotated[bool, Key("Later calls go on with the same conversation.")] = False
    handoff: Annotated[bool, Key("It takes the conversation over.")] = False
    agent: str = ""
    """The name that `file` gives it."""

    def mistakes(self) -> Mistakes:
        if (self.file is None) == (self.url is None):
            yield "file", "give either the agent's `file` or its `url`."
        if self.url is not None and not _is_address(self.url):
            yield "url", "must be the agent's address, starting with http:// or https://."
        if self.file and self.headers:
            yield "headers", "are only for an agent with a `url`."
        if self.file and self.timeout:
            yield "timeout", "is only for a `url`. Set `execution.turn_timeout` in that file."
        if self.handoff and self.url:
            yield "handoff", "needs a `file`: a conversation cannot move to another server."
        if self.handoff and self.remember:
            yield "remember", "is not for a handoff, which brings the whole conversation."
        for mistake in header_mistakes(self.headers):
            yield "headers", mistake
        if names_caller(self.url or ""):
            yield "url", "cannot name the caller. Only `headers` can."


class MemoryTool(ToolConfig, frozen=True, kw_only=True, tag="memory"):
    """Facts about the user, which the agent keeps from one conversation to the next."""

    max_facts: Annotated[int, Meta(ge=1, le=MOST_FACTS), Key("The most for one owner.")] = 50


class CodeTool(ToolConfig, frozen=True, kw_only=True, tag="code"):
    """Runs the model's Python in a sandbox, in the conversation's workspace."""

    python: Annotated[Text | None, Key("The interpreter, if not the runtime's own.")] = None
    sandbox: Annotated[
        tuple[str, ...] | None,
        Key("A command to run the interpreter under, if not bubblewrap. It may hold {workspace}."),
    ] = None
    timeout: Annotated[Positive, Key("Seconds for one call.")] = 60
    max_memory_mb: Annotated[int, Meta(ge=64), Key("For all of a call's processes.")] = 1024
    max_processes: Annotated[Count, Key("The most processes and threads of a call.")] = 64

    def mistakes(self) -> Mistakes:
        if self.sandbox == ():
            yield "sandbox", "is empty, and code never runs without one. Remove it for bubblewrap."
        elif self.sandbox and "{workspace}" in self.sandbox[0]:
            yield "sandbox", "must be a list with the program first, such as [podman, run, -i]."


class SkillsTool(ToolConfig, frozen=True, kw_only=True, tag="skills"):
    """Agent Skills, which the model loads when it needs them."""

    source: Annotated[Path, Key("A folder of skills, or one skill's folder.")]


class HumanTool(ToolConfig, frozen=True, kw_only=True, tag="human"):
    """Asks for a person, which puts the conversation in the operators' queue."""


class Database(Section, frozen=True, kw_only=True):
    """A vector database, and how to reach it."""

    provider: Annotated[Literal["postgres", "chromadb"], Key("Its kind, and the extra's name.")]
    connection_string: Annotated[Text, Key("Its URL.")]

    @property
    def client(self) -> str:
        """The module that the extra brings."""
        return "asyncpg" if self.provider == "postgres" else "chromadb"

    def __repr__(self) -> str:
        # The URL holds a password.
        return f"Database(provider={self.provider!r})"


class _Searching(ToolConfig, frozen=True, kw_only=True):
    """What the retrieval tools have in common."""

    source: Annotated[Path, _SOURCE]
    further_sources: tuple[Path, ...] = ()
    """Where the file gives a list, all but the first."""
    excluded: tuple[str, ...] = ()
    """The list's globs that start with `!`, without it."""
    index: Annotated[
        Literal["builtin", "database"] | None,
        Key("With builtin, the index is beside the agent even if there is a `database`."),
    ] = None
    database: Annotated[
        Database | None,
        Key(
            "Where the index is: a provider and connection_string, or a name in config.yaml.",
            typed=dict[str, Any] | str,
        ),
    ] = None
    """None wherever the built-in index serves."""

    @property
    def sources(self) -> tuple[Path, ...]:
        return (self.source, *self.further_sources)


class VectorstoreTool(_Searching, frozen=True, kw_only=True, tag="vectorstore"):
    """A search by meaning over documents or records."""

    top_k: Annotated[Count, _TOP_K] = 5
    min_similarity_score: Annotated[Fraction | None, Key("The least cosine of a result.")] = None
    chunk_size: Annotated[Count, Key("The most tokens in a chunk of text.")] = 512
    chunk_overlap: Annotated[_Overlap | None, Key("The most tokens that neighbours share.")] = None
    embedding_model: Annotated[str | None, Key("The model, or on Azure the deployment.")] = None
    embedding_dimensions: Annotated[Count | None, Key("The length of vector to ask for.")] = None
    vector_field: Annotated[tuple[str, ...], Key("The fields of a record to embed.")] = ()
    meta_fields: Annotated[tuple[str, ...] | None, Key("Other fields that a result shows.")] = None
    id_field: Annotated[str | None, Key("The field that names a result.")] = None
    record_path: Annotated[str | None, Key("Where a JSON file's records are: data.items.")] = None
    delimiter: Annotated[str | None, Key("What separates a CSV file's values.")] = None

    def mistakes(self) -> Mistakes:
        if (self.chunk_overlap or 0) >= self.chunk_size:
            yield "chunk_overlap", f"must be less than `chunk_size`, which is {self.chunk_size}."


class HierarchicalTool(_Searching, frozen=True, kw_only=True, tag="hierarchical_document"):
    """A search by meaning and keywords over documents with headings."""

    chunking_strategy: Annotated[
        Literal["structure", "token"], Key("Keep a chunk in one section, or fill it across them.")
    ] = "structure"
    max_chunk_tokens: Annotated[Count, Key("The most tokens in a chunk.")] = 800
    search_mode: Annotated[
        Literal["semantic", "keyword", "hybrid"], Key("Search by meaning, by words or by both.")
    ] = "hybrid"
    top_k: Annotated[Count, _TOP_K] = 10
    semantic_weight: Annotated[NonNegative, Key("The share of meaning in a hybrid score.")] = 0.5
    keyword_weight: Annotated[NonNegative, Key("The share of words in a hybrid score.")] = 0.5
    rrf_k: Annotated[Count, Key("A larger one makes the first ranks count for less.")] = 60
    min_score: Annotated[Fraction | None, Key("The least fused score of a result.")] = None


RetrievalTool = VectorstoreTool | HierarchicalTool
AnyTool = (
    FunctionTool
    | McpTool
    | OpenApiTool
    | AgentTool
    | PromptTool
    | MemoryTool
    | HumanTool
    | CodeTool
    | SkillsTool
    | VectorstoreTool
    | HierarchicalTool
)


def _placeholder_mistakes(tool: McpTool | OpenApiTool, *other_keys: str) -> Mistakes:
    for mistake in header_mistakes(tool.headers):
        yield "headers", mistake
    for key in (*other_keys, "startup_headers"):
        value = getattr(tool, key) or ""
        texts = value.values() if isinstance(value, dict) else value
        if names_caller(value if isinstance(value, str) else " ".join(texts)):
            yield key, "cannot name the caller. Only the `headers` of an HTTP server or an API can."
    if tool.startup_headers and not depends_on_caller(tool.headers):
        yield "startup_headers", "is only for a tool whose `headers` name the caller."


def _is_address(text: str) -> bool:
    return text.startswith(("http://", "https://"))
