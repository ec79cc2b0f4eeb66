"""A served support agent whose refunds need a lead, and the people who call it."""

from tests.http.client import TOOLS, bearer

PEOPLE = {
    "HOLODECK_API_KEYS": "ann:ann-key,bob:bob-key,lea:lea-key,ops:ops-key,sam:sam-key",
    "HOLODECK_ROLES": "ann:leads,lea:leads,ops:admin,sam:support",
}
"""Ann is the customer. That she is a lead too must not let her approve her own refund."""
ANN, BOB, LEA, OPS = (bearer(f"{name}-key") for name in ("ann", "bob", "lea", "ops"))
SAM = bearer("sam-key")
"""He is an operator."""


def open_shop(serve, write_agent, monkeypatch, provider="openai", **rule):
    """A client that is Ann's unless a request says otherwise."""
    for name, value in PEOPLE.items():
        monkeypatch.setenv(name, value)
    refund = {"name": "refund", "type": "function", "file": "tools.py", "function": "refund"}
    refund["approval"] = {"approvers": ["leads"], **rule}
    agent = write_agent(provider, tools=[refund], operators=["support"])
    agent.with_name("tools.py").write_text(TOOLS)
    api = serve(agent)
    api.headers.update(ANN)
    return api


def inbox(api, headers=LEA):
    return api.get("/approvals", headers=headers).raise_for_status().json()["approvals"]


def decide(api, request, approve=True, headers=LEA, **more):
    body = {"approve": approve, **more}
    return api.post(f"/approvals/{request['id']}", json=body, headers=headers)
