"""What the members of a team are told to do."""

from tests.support.model import Call

RESUME = {"recovery": "resume"}


def agent(name, **options):
    return {"name": name, "type": "agent", "file": f"{name}.yaml", **options}


def calls(*made):
    """Makes these calls for each message, and then repeats their results."""

    def script(request):
        last_message = max(n for n, m in enumerate(request.messages) if m["role"] == "user")
        results = [m["text"] for m in request.messages[last_message:] if m["role"] == "tool"]
        return [f"({' + '.join(results)})"] if results else [Call(*call) for call in made]

    return script


def ask(name, message="Go"):
    return name, {"message": message}


def pay(ticket):
    return "pay", {"ticket": ticket}


def note(ticket):
    return "note", {"ticket": ticket}


async def send_once(session, message):
    """Sent again, it gives the first one's reply."""
    return await (await session.submit(message, request_id="once")).result()
