"""Words a notification for Slack, so that nothing in it can mention, link or format."""

import html
import json
from collections.abc import Iterator
from typing import Any

_LONGEST_SECTION = 3000
"""Slack refuses a message with a longer one."""
_LONGEST_VALUE = 300


def message(kind: str, data: dict[str, Any]) -> dict[str, Any]:
    text = _escaped("\n".join(_lines(kind, data)))
    blocks = [{"type": "section", "text": {"type": "plain_text", "text": text, "emoji": False}}]
    if link := data.get("link"):
        label = "Open the inbox" if link.endswith("#inbox") else "Open the page"
        line = f"<{html.escape(link, quote=False)}|{label}>"
        blocks.append({"type": "section", "text": {"type": "mrkdwn", "text": line}})
    # `text` is for what shows no blocks, such as a phone's alert.
    flags = {"mrkdwn": False, "unfurl_links": False, "unfurl_media": False}
    return {"text": text, "blocks": blocks, **flags}


def _lines(kind: str, data: dict[str, Any]) -> Iterator[str]:
    yield f"{data['agent']}: {_headline(kind, data)}"
    if "owner" in data:
        yield f"Conversation: {_shown(data['session_id'])}"
    if kind == "approval.requested" and data["approvers"]:
        yield f"Who may answer: {', '.join(data['approvers'])}"
    if kind == "approval.requested" and data.get("is_repeat"):
        yield "A repeat: the same call has already run in this conversation."
    if "reason" in data:
        yield f"Reason: {_shown(data['reason'])}"
    if "comment" in data:
        yield f"Comment: {_shown(data['comment'])}"
    if arguments := data.get("arguments"):
        yield "Arguments:"
        yield from (f"• {_shown(name)[1:-1]}: {_shown(it)}" for name, it in arguments.items())
    if data.get("truncated"):
        yield "Some of it is left out: it is too long, or the conversation has been deleted."
    if "content" in data:
        yield from ("", data["content"])


def _headline(kind: str, data: dict[str, Any]) -> str:
    owner = data.get("owner")
    match kind:
        case "approval.requested":
            return f"{data['tool']} waits for approval, for {owner}."
        case "approval.decided" if data["outcome"] == "expired":
            return f"the request for {data['tool']}, for {owner}, has expired."
        case "approval.decided":
            by = f" by {data['decided_by']}" if data["decided_by"] else ""
            return f"{data['tool']}, for {owner}, was {data['outcome']}{by}."
        case "run.completed":
            return f"a run for {owner} has completed."
        case "run.failed":
            return f"a run for {owner} has failed ({data['error']['code']})."
        case "limit.reached" if data["limit"].startswith("total"):
            return f"All owners together have reached limits.{data['limit']}."
        case "human.requested":
            return f"a person is asked for, to help {owner}."
        case "feedback.given":
            return f"{owner} has given a reply a thumbs {data['rating']}."
        case "limit.reached":
            return f"{owner} has reached limits.{data['limit']}."
    return "this is a trial, from `holodeck check --live`."


def _shown(value: object) -> str:
    """On one line, with invisible characters spelt out, so that it cannot pose as another line."""
    text = json.dumps(value, ensure_ascii=False)
    text = text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}… (cut)"
    return "".join(each if each.isprintable() else json.dumps(each)[1:-1] for each in text)


def _escaped(text: str) -> str:
    escaped = html.escape(text, quote=False)
    # Counted in UTF-16, in which an emoji is two.
    units = escaped.encode("utf-16-le")
    if len(units) <= 2 * _LONGEST_SECTION:
        return escaped
    kept = units[: 2 * (_LONGEST_SECTION - 10)].decode("utf-16-le", errors="ignore")
    whole, ampersand, rest = kept.rpartition("&")
    return f"{whole if ampersand and ';' not in rest else kept}… (cut)"
