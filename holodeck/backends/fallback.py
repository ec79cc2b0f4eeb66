"""An agent as each of its models runs it."""

from msgspec.structs import replace

from holodeck.config import Agent


def agents_in_order(agent: Agent) -> list[Agent]:
    """The agent, and then the same on each fallback, with those that remain as its own.

    A tool that the agent's own backend forbids is forbidden on the other too.
    """
    on_claude = agent.model.provider == "anthropic"
    banned = (agent.claude if on_claude else agent.openai).disallowed_tools
    shared = replace(
        agent,
        claude=replace(agent.claude, disallowed_tools=(*agent.claude.disallowed_tools, *banned)),
        openai=replace(agent.openai, disallowed_tools=(*agent.openai.disallowed_tools, *banned)),
    )
    models = agent.model.fallback
    return [
        agent,
        *(
            replace(shared, model=replace(model, fallback=models[number:]))
            for number, model in enumerate(models, 1)
        ),
    ]
