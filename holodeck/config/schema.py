"""The agent, as loading leaves it: settings merged, variables filled in, paths made absolute."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct

Provider = Literal["openai", "azure_openai", "ollama", "anthropic", "local"]
AuthProvider = Literal["api_key", "oauth_token", "bedrock", "vertex", "foundry", "custom"]


class Section(Struct, frozen=True, kw_only=True):
    pass


class Model(Section, frozen=True, kw_only=True):
    provider: Provider
    name: str
    temperature: float | None = None
    max_tokens: int | None = None
    top_p: float | None = None
    endpoint: str | None = None
    api_key: str | None = None
    api_version: str | None = None
    auth_provider: AuthProvider | None = None


class Execution(Section, frozen=True, kw_only=True):
    llm_timeout: float = 60
    file_timeout: float = 30
    download_timeout: float = 30
    cache_enabled: bool = True
    cache_dir: Path | None = None
    verbose: bool = False
    quiet: bool = False
    parallel_test_cases: int = 1


class OpenAI(Section, frozen=True, kw_only=True):
    max_turns: int = 20
    effort: str | None = None
    disallowed_tools: tuple[str, ...] = ()


class ExtendedThinking(Section, frozen=True, kw_only=True):
    enabled: bool = False
    budget_tokens: int = 10_000


class Bash(Section, frozen=True, kw_only=True):
    enabled: bool = False
    excluded_commands: tuple[str, ...] = ()


class FileSystem(Section, frozen=True, kw_only=True):
    read: bool = False
    write: bool = False
    edit: bool = False


class Subagent(Section, frozen=True, kw_only=True):
    description: str
    prompt: str = ""
    """The text of `prompt` or of `prompt_file`."""
    tools: tuple[str, ...] | None = None
    model: str | None = None


class Claude(Section, frozen=True, kw_only=True):
    permission_mode: Literal["manual", "acceptEdits", "acceptAll"] = "manual"
    max_concurrent_sessions: int = 10
    max_turns: int | None = None
    working_directory: Path | None = None
    extended_thinking: ExtendedThinking = ExtendedThinking()
    web_search: bool = False
    bash: Bash = Bash()
    file_system: FileSystem = FileSystem()
    allowed_tools: tuple[str, ...] | None = None
    disallowed_tools: tuple[str, ...] = ()
    agents: dict[str, Subagent] = {}
    effort: str | None = None
    max_budget_usd: float | None = None
    fallback_model: str | None = None
    setting_sources: tuple[Literal["user", "project", "local"], ...] = ()


class ToolConfig(Section, frozen=True, kw_only=True, tag_field="type"):
    name: str
    description: str = ""
    approval: Literal["required"] | None = None

    @property
    def type(self) -> str:
        return str(self.__struct_config__.tag)


class FunctionTool(ToolConfig, frozen=True, kw_only=True, tag="function"):
    file: Path
    function: str
    parameters: dict[str, dict[str, Any]] | None = None
    timeout: float | None = None


class McpTool(ToolConfig, frozen=True, kw_only=True, tag="mcp"):
    transport: Literal["stdio", "http", "sse"] = "stdio"
    command: str | None = None
    args: tuple[str, ...] = ()
    env: dict[str, str] = {}
    env_file: Path | None = None
    url: str | None = None
    headers: dict[str, str] = {}
    timeout: float | None = None
    request_timeout: float = 60
    load_tools: bool = True
    is_retrieval: bool = False


class PromptTool(ToolConfig, frozen=True, kw_only=True, tag="prompt"):
    template: str = ""
    """The text of `template` or of `file`."""
    parameters: dict[str, dict[str, Any]] = {}
    model: Model | None = None


class VectorstoreTool(ToolConfig, frozen=True, kw_only=True, tag="vectorstore"):
    source: Path
    top_k: int = 5
    min_similarity_score: float | None = None
    chunk_size: int = 512
    chunk_overlap: int | None = None
    embedding_model: str | None = None
    embedding_dimensions: int | None = None
    vector_field: tuple[str, ...] = ()
    meta_fields: tuple[str, ...] | None = None
    id_field: str | None = None
    record_path: str | None = None
    delimiter: str | None = None


class HierarchicalTool(ToolConfig, frozen=True, kw_only=True, tag="hierarchical_document"):
    source: Path
    chunking_strategy: Literal["structure", "token"] = "structure"
    max_chunk_tokens: int = 800
    search_mode: Literal["semantic", "keyword", "hybrid"] = "hybrid"
    top_k: int = 10
    semantic_weight: float = 0.5
    keyword_weight: float = 0.5
    rrf_k: int = 60
    min_score: float | None = None


AnyTool = FunctionTool | McpTool | PromptTool | VectorstoreTool | HierarchicalTool


class Agent(Section, frozen=True, kw_only=True):
    name: str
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

    def __repr__(self) -> str:
        # The fields hold secrets.
        return f"Agent(name={self.name!r})"
