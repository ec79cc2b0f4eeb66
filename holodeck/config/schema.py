"""The agent, as loading leaves it: settings merged, variables filled in, paths made absolute."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta
from msgspec.structs import replace

from holodeck.config.cases import Case, Evaluations
from holodeck.config.embedding import embeds, remote_embedding_model
from holodeck.config.hooks import Hook, Lifespan
from holodeck.config.keys import Key
from holodeck.config.limits import Limits as Limits
from holodeck.config.limits import Retention, Total
from holodeck.config.notify import Receiver, public_url_mistakes
from holodeck.config.observability import Observability
from holodeck.config.prices import pricing
from holodeck.config.redaction import Rule, beyond_redaction
from holodeck.config.schedules import Schedule as Schedule
from holodeck.config.section import EMPTY, Count, Mistakes, Positive, Text, run_together
from holodeck.config.section import AuthProvider as AuthProvider
from holodeck.config.section import Model as Model
from holodeck.config.section import Provider as Provider
from holodeck.config.section import Section as Section
from holodeck.config.tools import AgentTool as AgentTool
from holodeck.config.tools import AnyTool as AnyTool
from holodeck.config.tools import FunctionTool as FunctionTool
from holodeck.config.tools import HierarchicalTool as HierarchicalTool
from holodeck.config.tools import HumanTool as HumanTool
from holodeck.config.tools import McpTool as McpTool
from holodeck.config.tools import MemoryTool as MemoryTool
from holodeck.config.tools import OpenApiTool as OpenApiTool
from holodeck.config.tools import PromptTool as PromptTool
from holodeck.config.tools import RetrievalTool as RetrievalTool
from holodeck.config.tools import ToolConfig as ToolConfig
from holodeck.config.tools import VectorstoreTool as VectorstoreTool
from holodeck.config.web import Part, Web
from holodeck.config.workflow import Workflow

CLAUDE_MAX_TURNS = 100
_Sessions = Annotated[int, Meta(ge=1, le=100)]


class Execution(Section, frozen=True, kw_only=True):
    """Timeouts, recovery and the commands' defaults."""

    llm_timeout: Annotated[Positive, Key("Seconds for which the model may be silent.")] = 60
    file_timeout: Annotated[Positive, Key("Seconds to convert an attached file.")] = 30
    download_timeout: Annotated[Positive, Key("Seconds to download an attached file.")] = 30
    max_message_chars: Annotated[
        Annotated[int, Meta(ge=1, le=10_000_000)] | None,
        Key("The longest message: 10,000 characters if unset, and on /v1 no limit."),
    ] = None
    verbose: Annotated[bool, Key("As the flag --verbose.")] = False
    quiet: Annotated[bool, Key("As the flag --quiet.")] = False
    parallel_test_cases: Annotated[Count, Key("How many test cases run at once.")] = 1
    recovery: Annotated[
        Literal["interrupt", "resume"], Key("Whether a turn that a crash cut off goes on.")
    ] = "resume"
    concurrency: Annotated[
        Count | None, Key("The most runs that work at once, on all nodes. The rest queue.")
    ] = None
    recovery_attempts: Annotated[Count, Key("How often a turn may start, the first time too.")] = 3
    recovery_window: Annotated[Positive, Key("Seconds after which a turn is not resumed.")] = 3600
    turn_timeout: Annotated[
        Positive | None, Key("Seconds for a whole turn: 7200, or no limit with `interrupt`.")
    ] = None


class History(Section, frozen=True, kw_only=True):
    """When the older turns of a long conversation give way to a summary."""

    summarise_at: Annotated[
        Count | None, Key("Tokens in view. By default, three quarters of the model's window.")
    ] = None
    max_messages: Annotated[Count | None, Key("The most of the user's messages in view.")] = None
    model: Annotated[Model | None, Key("The model that summarises, if not the agent's.")] = None


class OpenAI(Section, frozen=True, kw_only=True):
    """Settings for every provider but Anthropic."""

    max_turns: Annotated[Count, Key("The most tool rounds in one run.")] = 20
    effort: Annotated[str | None, Key("How hard the model reasons, such as low or high.")] = None
    disallowed_tools: Annotated[tuple[str, ...], Key("Tools that are never offered.")] = ()

    def mistakes(self) -> Mistakes:
        return run_together("disallowed_tools", self.disallowed_tools, ",; ")


class ExtendedThinking(Section, frozen=True, kw_only=True):
    """Claude's reasoning before it answers."""

    enabled: Annotated[bool, Key("Whether Claude reasons first.")] = False
    budget_tokens: Annotated[Count, Key("The most tokens of reasoning.")] = 10_000


class Bash(Section, frozen=True, kw_only=True):
    """Claude's shell."""

    enabled: Annotated[bool, Key("Whether Claude may run commands.")] = False
    excluded_commands: Annotated[tuple[str, ...], Key("Commands that are denied.")] = ()
    sandbox: Annotated[bool, Key("Whether all owners but `default` get a sandbox.")] = True

    def mistakes(self) -> Mistakes:
        return run_together("excluded_commands", self.excluded_commands, ",")


class FileSystem(Section, frozen=True, kw_only=True):
    """Claude's file tools."""

    read: Annotated[bool, Key("Turns on Read, Glob and Grep.")] = False
    write: Annotated[bool, Key("Turns on Write.")] = False
    edit: Annotated[bool, Key("Turns on Edit.")] = False


class Subagent(Section, frozen=True, kw_only=True):
    """An agent to which Claude can hand a task."""

    description: Annotated[Text, Key("When Claude should use it.")]
    prompt: Annotated[str, Key("Its instructions.")] = ""
    prompt_file: Annotated[Path | None, Key("A file that holds them.", fills="prompt")] = None
    tools: Annotated[tuple[str, ...] | None, Key("Its tools, if not all of the agent's.")] = None
    model: Annotated[str | None, Key("Its model, if not the agent's.")] = None

    def mistakes(self) -> Mistakes:
        if not self.prompt.strip():
            yield "prompt", "is missing. Give `prompt` or `prompt_file`."


class Claude(Section, frozen=True, kw_only=True):
    """Settings for the Anthropic provider."""

    permission_mode: Annotated[
        Literal["manual", "acceptEdits", "acceptAll"],
        Key("Which built-in tools ask a person first."),
    ] = "manual"
    max_concurrent_sessions: Annotated[_Sessions, Key("The most live subprocesses.")] = 10
    max_turns: Annotated[Count | None, Key("The most model requests in one run.")] = None
    working_directory: Annotated[Path | None, Key("Where the built-in tools work.")] = None
    shared_directory: Annotated[bool, Key("Lets every owner's tools write there.")] = False
    extended_thinking: Annotated[ExtendedThinking, Key("Reasoning before the answer.")] = (
        ExtendedThinking()
    )
    web_search: Annotated[bool, Key("Turns on WebSearch.")] = False
    bash: Annotated[Bash, Key("The Bash tool.")] = Bash()
    file_system: Annotated[FileSystem, Key("The file tools.")] = FileSystem()
    allowed_tools: Annotated[tuple[str, ...] | None, Key("The only tools that are offered.")] = None
    disallowed_tools: Annotated[tuple[str, ...], Key("Tools that are never offered.")] = ()
    agents: Annotated[dict[str, Subagent], Key("Subagents, by name.")] = EMPTY
    effort: Annotated[str | None, Key("How hard the model reasons, such as low or high.")] = None
    max_budget_usd: Annotated[Positive | None, Key("The most that a conversation costs.")] = None
    fallback_model: Annotated[str | None, Key("Answers when the model is overloaded.")] = None
    setting_sources: Annotated[
        tuple[Literal["user", "project", "local"], ...], Key("Claude Code settings to load.")
    ] = ()

    def mistakes(self) -> Mistakes:
        yield from run_together("allowed_tools", self.allowed_tools, ",; ")
        yield from run_together("disallowed_tools", self.disallowed_tools, ",; ")


class Instructions(Section, frozen=True, kw_only=True):
    """The `instructions` as they are typed. Loading leaves only their text."""

    inline: Annotated[Text | None, Key("The text itself.")] = None
    file: Annotated[Path | None, Key("A file that holds it, such as instructions.md.")] = None


class Agent(Section, frozen=True, kw_only=True):
    """An AI agent: its model, instructions, tools and tests."""

    name: Annotated[Text, Key("Names the agent in URLs and in the store.")]
    model: Annotated[Model, Key("The model that answers.")]
    instructions: Annotated[str, Key("What the model is told first.", typed=Instructions)]
    folder: Path
    """Where the agent file lies."""
    environment: Mapping[str, str] = {}
    """The shell's variables over those of the `.env` files, without empty values."""
    paths: tuple[Path, ...] = ()
    """Each file and folder that the agent file names, as it does: relative ones stay so."""
    settings_files: tuple[Path, ...] = ()
    """Its team's agent files, and the `config.yaml` beside each, whether or not that exists."""
    secret_files: tuple[Path, ...] = ()
    """The files that its team's settings show to be secret, such as an `env_file`."""
    team: Mapping[str, "Agent"] = {}
    """The other agents that its tools can reach, at any depth, by name. They have none."""
    publishes_indexes: bool = True
    """Whether it may write to its tools' vector databases. See `without_publishing`."""
    workflow: Annotated[Workflow | None, Key("Python in place of model and instructions.")] = None
    description: Annotated[str, Key("What the agent is for.")] = ""
    author: Annotated[str, Key("Who wrote it.")] = ""
    response_format: Annotated[
        dict[str, Any] | None,
        Key("A JSON Schema for the replies, or the path of one.", typed=dict[str, Any] | str),
    ] = None
    embedding_provider: Annotated[Model | None, Key("The model that embeds documents.")] = None
    execution: Annotated[Execution, Key("Timeouts, recovery and defaults.")] = Execution()
    history: Annotated[History, Key("Tunes the summaries of long conversations.")] = History()
    openai: Annotated[OpenAI, Key("Settings for every provider but anthropic.")] = OpenAI()
    claude: Annotated[Claude, Key("Settings for the anthropic provider.")] = Claude()
    tools: Annotated[tuple[AnyTool, ...], Key("What the model can call.")] = ()
    redact: Annotated[
        tuple[Rule, ...], Key("What is taken out of all text, such as email.", needs_value=True)
    ] = ()
    hooks: Annotated[
        tuple[Hook, ...], Key("Functions and policies that change or block text.")
    ] = ()
    lifespan: Annotated[Lifespan | None, Key("Opens what tools and hooks share.")] = None
    limits: Annotated[Limits, Key("Caps on spend.", needs_value=True)] = Limits()
    show: Annotated[
        tuple[Part, ...] | None, Key("What callers get beside the text.", needs_value=True)
    ] = None
    operators: Annotated[
        tuple[Text, ...], Key("Roles whose holders read and act on everyone's conversations.")
    ] = ()
    web: Annotated[Web, Key("The chat page, its widget and its visitors.")] = Web()
    retention: Annotated[
        Retention, Key("When conversations and facts are deleted.", needs_value=True)
    ] = Retention()
    schedules: Annotated[tuple[Schedule, ...], Key("Messages that are sent by the clock.")] = ()
    notify: Annotated[tuple[Receiver, ...], Key("Who is told of approvals and endings.")] = ()
    observability: Annotated[Observability, Key("Traces, metrics and logs.")] = Observability()
    test_cases: Annotated[tuple[Case, ...], Key("What `holodeck test` sends and expects.")] = ()
    test_cases_file: Annotated[Path | None, Key("A YAML file of further test cases.")] = None
    evaluations: Annotated[Evaluations, Key("How replies are scored in tests.")] = Evaluations()

    def mistakes(self) -> Mistakes:
        for number, tool in enumerate(self.tools):
            yield from ((f"tools[{number}].{key}", fault) for key, fault in tool.role_mistakes())
        if self.workflow:
            yield from self._unfit_for_a_workflow()
        yield from run_together("operators", self.operators, ",")
        if self.notify:
            yield from public_url_mistakes(self.environment)
        if self.redact and any(
            m.provider == "anthropic" for m in (self.model, *self.model.fallback)
        ):
            yield from beyond_redaction(self.claude)
        if self.web.visitors and self.limits.total == Total():
            advice = "Give `limits: {total: {usd_per_day: 50}}`, or `tokens_per_day` there."
            yield "web.visitors", f"lets anybody spend, so it needs `limits.total`. {advice}"
        if not self.limits.counts_dollars:
            return  # Prices take a second to load.
        models = {"model": self.model} | {
            f"tools[{number}].model": tool.model
            for number, tool in enumerate(self.tools)
            if isinstance(tool, PromptTool) and tool.model
        }
        models |= {f"hooks[{n}].model": h.model for n, h in enumerate(self.hooks) if h.model}
        if self.history.model:
            models["history.model"] = self.history.model
        for key, first in list(models.items()):
            models |= {f"{key}.fallback[{n}]": model for n, model in enumerate(first.fallback)}
        charged = [*models.items()]
        for tool in filter(embeds, self.tools):
            name = tool.embedding_model if isinstance(tool, VectorstoreTool) else None
            if embedder := remote_embedding_model(self.model, self.embedding_provider, name):
                charged.append(("embedding_provider", embedder))
        for key, model in charged:
            if not pricing(model):
                problem = f"a limit in dollars needs a price for {model.name!r} ({model.provider})"
                advice = f"Give `{key}.price: {{input: 3, output: 15}}`"
                yield "limits", f"{problem}. {advice}, in dollars for a million tokens."

    def _unfit_for_a_workflow(self) -> Mistakes:
        no_model = "is missing, and a workflow has none to stand in."
        for number, tool in enumerate(self.tools):
            if isinstance(tool, PromptTool) and not tool.model:
                yield f"tools[{number}].model", no_model
            if isinstance(tool, AgentTool) and tool.handoff:
                yield f"tools[{number}].handoff", "a workflow calls agents, and hands over to none."
        for number, hook in enumerate(self.hooks):
            if hook.policy and not hook.model:
                yield f"hooks[{number}].model", no_model
            if hook.when == "instructions":
                yield f"hooks[{number}].when", "a workflow has no instructions."

    def __repr__(self) -> str:
        # The fields hold secrets.
        return f"Agent(name={self.name!r})"


def without_publishing(agent: Agent) -> Agent:
    """For trying an agent out, where its vector databases may be those of production."""
    team = {name: replace(member, publishes_indexes=False) for name, member in agent.team.items()}
    return replace(agent, publishes_indexes=False, team=team)


def bare_agent(agent: Agent, model: Model, instructions: str) -> Agent:
    """An agent in the same surroundings, with no tools (built-in ones too) or response format."""
    return Agent(
        name=agent.name,
        model=model,
        instructions=instructions,
        folder=agent.folder,
        environment=agent.environment,
        execution=agent.execution,
        redact=agent.redact,
    )
