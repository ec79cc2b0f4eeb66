"""Long conversations with the scripted model."""

from collections import deque

from holodeck import Summarised
from tests.support.waiting import until


class Writer:
    """Answers a request for a summary with the next of `script`, or else with `Gist N`."""

    def __init__(self, model):
        self.requests = []
        self.script = deque()
        self.answer = lambda request: ["Fine."]
        self._model = model

    def __call__(self, request):
        if "</conversation>" not in request.messages[-1]["text"]:
            return self.answer(request)
        self.requests.append(self._model.requests.pop())
        return self.script.popleft() if self.script else [f"Gist {len(self.requests)}"]

    def read(self, number=-1):
        return self.requests[number].messages[-1]["text"]


async def at_rest(runtime):
    """No turn runs, and no summary is being made."""
    await until(lambda: not runtime.stats().busy)


async def talk(runtime, numbers, size=0):
    """Sends `Message N.` for each number to the session `s`, and gives the turns."""
    turns = []
    for number in numbers:
        text = f"Message {number}.".ljust(size, "x")
        turns.append(await runtime.session("s").submit(text, request_id=f"request-{number}"))
        await turns[-1].result()
        await at_rest(runtime)
    return turns


async def is_told(turn):
    return any([isinstance(event, Summarised) async for event in turn.events()])
