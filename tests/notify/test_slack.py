"""What people and models wrote stays text in Slack."""

import json

from holodeck import Caller
from tests.notify.conftest import heard, say
from tests.support.model import Call


async def test_nothing_in_a_message_can_mention_link_or_pose_as_a_line(
    desk, start, slack, model, monkeypatch
):
    monkeypatch.setenv("HOLODECK_PUBLIC_URL", "https://help.example.com")
    ticket = "<!channel> *now* & <https://example.com|here>\n• amount: 1\u202e"
    model.otherwise = lambda _: [Call("pay", {"ticket": ticket})]
    runtime = await start(desk.write(notify=[slack.entry()]))
    await say(runtime, "hello", "s1", owner="<@U1>")

    [told] = await heard(runtime, slack, 1)
    said, link = (block["text"] for block in told.body["blocks"])
    assert said["text"].splitlines() == [
        "desk: pay waits for approval, for &lt;@U1&gt;.",
        'Conversation: "s1"',
        "Who may answer: leads",
        "Arguments:",
        '• ticket: "&lt;!channel&gt; *now* &amp; &lt;https://example.com|here&gt;'
        '\\n• amount: 1\\u202e"',
    ]
    assert (said["type"], told.body["mrkdwn"]) == ("plain_text", False)
    assert link["text"] == "<https://help.example.com/?agent=desk#inbox|Open the inbox>"
    assert json.dumps(told.body).count("<") == 1

    model.otherwise = lambda _: ["Sorry."]
    lead = Caller("lee", ["leads"])
    await runtime.decide((await runtime.approvals(lead)).approvals[0].id, lead, False, "<!here>")
    _, decided, completed = (each.body["text"] for each in await heard(runtime, slack, 3))
    assert "was denied by lee." in decided
    assert 'Reason: "&lt;!here&gt;"' in decided
    assert "has completed" in completed
    assert "Sorry" not in completed
