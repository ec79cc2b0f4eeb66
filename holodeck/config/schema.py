"""The agent, as loading leaves it: settings merged, variables filled in, paths made absolute."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta, field

from holodeck.config.cases import Case, Evaluations
from holodeck.config.observability import Observability
from holodeck.config.section import AuthProvider as AuthProvider
from holodeck.config.section import Count, Fraction, Mistakes, NonNegative, Positive, Text
from holodeck.config.section import Model as Model
from holodeck.config.section import Provider as Provider
from holodeck.config.section import Section as Section


def _run_together(key: str, names: tuple[str, ...] | None, separators: str) -> Mistakes:
    """`Bash, Write` is one entry to YAML, and as one it would restrict nothing."""
    for name in names or ():
        if any(separator in name.partition("(")[0].strip() for separator in separators):
            yield key, f"{name!r} is one entry. Write a list, such as [first, second]."


class Execution(Section, frozen=True, kw_only=True):
    llm_timeout: Positive = 60
    file_timeout: Positive = 30
    download_timeout: Positive = 30
    cache_enabled: bool = True
    cache_dir: Path | None = None
    verbose: bool = False
    quiet: bool = False
    parallel_test_cases: Count = 1
    recovery: Literal["interrupt", "resume"] = "interrupt"
    recovery_attempts: Count = 3
    recovery_window: Positive = 3600
    turn_timeout: Positive | None = None


class OpenAI(Section, frozen=True, kw_only=True):
    max_turns: Count = 20
    effort: str | None = None
    disallowed_tools: tuple[str, ...] = ()

    def mistakes(self) -> Mistakes:
        return _run_together("disallowed_tools", self.disallowed_tools, ",; ")


class ExtendedThinking(Section, frozen=True, kw_only=True):
    enabled: bool = False
    budget_tokens: Count = 10_000


class Bash(Section, frozen=True, kw_only=True):
    enabled: bool = False
    excluded_commands: tuple[str, ...] = ()

    def mistakes(self) -> Mistakes:
        return _run_together("excluded_commands", self.excluded_commands, ",")


class FileSystem(Section, frozen=True, kw_only=True):
    read: bool = False
    write: bool = False
    edit: bool = False


class Subagent(Section, frozen=True, kw_only=True):
    description: Text
    prompt: str = ""
    """The text of `prompt` or of `prompt_file`."""
    tools: tuple[str, ...] | None = None
    model: str | None = None

    def mistakes(self) -> Mistakes:
        if not self.prompt.strip():
            yield "prompt", "is missing. Give `prompt` or `prompt_file`."


class Claude(Section, frozen=True, kw_only=True):
    permission_mode: Literal["manual", "acceptEdits", "acceptAll"] = "manual"
    max_concurrent_sessions: Annotated[int, Meta(ge=1, le=100)] = 10
    max_turns: Count | None = None
    working_directory: Path | None = None
    extended_thinking: ExtendedThinking = ExtendedThinking()
    web_search: bool = False
    bash: Bash = Bash()
    file_system: FileSystem = FileSystem()
    allowed_tools: tuple[str, ...] | None = None
    disallowed_tools: tuple[str, ...] = ()
    agents: dict[str, Subagent] = field(default_factory=dict)
    effort: str | None = None
    max_budget_usd: Positive | None = None
    fallback_model: str | None = None
    setting_sources: tuple[Literal["user", "project", "local"], ...] = ()

    def mistakes(self) -> Mistakes:
        yield from _run_together("allowed_tools", self.allowed_tools, ",; ")
        yield from _run_together("disallowed_tools", self.disallowed_tools, ",; ")


class ToolConfig(Section, frozen=True, kw_only=True, tag_field="type"):
    name: Text
    description: str = ""
    approval: Literal["required"] | None = None
    recovery: Literal["rerun"] | None = None

    @property
    def type(self) -> str:
        return str(self.__struct_config__.tag)


class FunctionTool(ToolConfig, frozen=True, kw_only=True, tag="function"):
    file: Path
    function: Text
    parameters: dict[str, dict[str, Any]] | None = None
    timeout: Positive | None = None


class McpTool(ToolConfig, frozen=True, kw_only=True, tag="mcp"):
    transport: Literal["stdio", "http", "sse"] = "stdio"
    command: str | None = None
    args: tuple[str, ...] = ()
    env: dict[str, str] = field(default_factory=dict)
    """The variables of `env` over those of `env_file`."""
    env_file: Path | None = None
    url: str | None = None
    headers: dict[str, str] = field(default_factory=dict)
    timeout: Positive | None = None
    request_timeout: Positive = 60
    load_tools: bool = True
    is_retrieval: bool = False

    def mistakes(self) -> Mistakes:
        if self.transport == "stdio":
            if not self.command:
                yield "command", "is missing. Give the server's program, such as npx, or a `url`."
        elif not (self.url or "").startswith(("http://", "https://")):
            yield "url", "must be the server's address, starting with http:// or https://."


class PromptTool(ToolConfig, frozen=True, kw_only=True, tag="prompt"):
    template: str = ""
    """The text of `template` or of `file`."""
    parameters: dict[str, dict[str, Any]] = field(default_factory=dict)
    model: Model | None = None

    def mistakes(self) -> Mistakes:
        if not self.template.strip():
            yield "template", "is missing. Give `template` or `file`."


class OpenApiTool(ToolConfig, frozen=True, kw_only=True, tag="openapi"):
    spec: Text
    """A URL, or a path from the agent's folder."""
    url: str | None = None
    headers: dict[str, str] = field(default_factory=dict)
    operations: tuple[str, ...] | None = None
    timeout: Positive = 60


class VectorstoreTool(ToolConfig, frozen=True, kw_only=True, tag="vectorstore"):
    source: Path
    top_k: Count = 5
    min_similarity_score: Fraction | None = None
    chunk_size: Count = 512
    chunk_overlap: Annotated[int, Meta(ge=0)] | None = None
    embedding_model: str | None = None
    embedding_dimensions: Count | None = None
    vector_field: tuple[str, ...] = ()
    meta_fields: tuple[str, ...] | None = None
    id_field: str | None = None
    record_path: str | None = None
    delimiter: str | None = None

    def mistakes(self) -> Mistakes:
        if (self.chunk_overlap or 0) >= self.chunk_size:
            yield "chunk_overlap", f"must be less than `chunk_size`, which is {self.chunk_size}."


class HierarchicalTool(ToolConfig, frozen=True, kw_only=True, tag="hierarchical_document"):
    source: Path
    chunking_strategy: Literal["structure", "token"] = "structure"
    max_chunk_tokens: Count = 800
    search_mode: Literal["semantic", "keyword", "hybrid"] = "hybrid"
    top_k: Count = 10
    semantic_weight: NonNegative = 0.5
    keyword_weight: NonNegative = 0.5
    rrf_k: Count = 60
    min_score: Fraction | None = None


AnyTool = FunctionTool | McpTool | OpenApiTool | PromptTool | VectorstoreTool | HierarchicalTool


class Schedule(Section, frozen=True, kw_only=True):
    name: Text
    cron: Text
    message: Text
    timezone: Text = "UTC"
    owner: Text = "default"
    session: Text | None = None


class Agent(Section, frozen=True, kw_only=True):
    name: Text
    model: Model
    instructions: str
    """The text itself, from `inline` or from `file`."""
    folder: Path
    """Where the agent file lies."""
    environment: Mapping[str, str] = {}
    """The shell's variables over those of the `.env` files, without empty values."""
    description: str = ""
    author: str = ""
    response_format: dict[str, Any] | None = None
    embedding_provider: Model | None = None
    execution: Execution = Execution()
    openai: OpenAI = OpenAI()
    claude: Claude = Claude()
    tools: tuple[AnyTool, ...] = ()
    schedules: tuple[Schedule, ...] = ()
    observability: Observability = Observability()
    test_cases: tuple[Case, ...] = ()
    """Those of `test_cases`, then those of `test_cases_file`."""
    evaluations: Evaluations = Evaluations()

    def __repr__(self) -> str:
        # The fields hold secrets.
        return f"Agent(name={self.name!r})"


def bare_agent(agent: Agent, model: Model, instructions: str) -> Agent:
    """An agent in the same surroundings, with no tools (built-in ones too) or response format."""
    return Agent(
        name=agent.name,
        model=model,
        instructions=instructions,
        folder=agent.folder,
        environment=agent.environment,
        execution=agent.execution,
    )
