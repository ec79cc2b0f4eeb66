import asyncio

import pytest

from actors import (
    Actor,
    CrashHistory,
    Feed,
    LaggedError,
    OverloadedError,
    RestartPolicy,
    Shutdown,
    SlotGranted,
    Status,
    Stop,
    StoppedError,
    Supervisor,
    Work,
)


class Job(Work):
    pass


class Recorder(Actor):
    def __init__(self):
        super().__init__(capacity=2)
        self.heard = []

    async def receive(self, letter):
        self.heard.append(letter.message)
        if letter.message == "crash":
            raise ValueError("crashed")
        if letter.message == "stop":
            self.stop()
        if letter.message != "ignore":
            letter.reply(len(self.heard))


async def test_work_is_bounded_and_control_always_gets_in_behind_it():
    actor, jobs = Recorder(), [Job(), Job()]
    for job in jobs:
        actor.ref.tell(job)
    with pytest.raises(OverloadedError):
        actor.ref.tell(Job())
    actor.ref.tell("stop")
    await actor.run()

    assert actor.heard == [*jobs, "stop"]


async def test_an_ask_gets_a_reply_a_timeout_or_word_that_the_actor_stopped():
    actor = Recorder()
    running = asyncio.create_task(actor.run())
    assert await actor.ref.ask("hello", 60) == 1
    with pytest.raises(TimeoutError):
        await actor.ref.ask("ignore", 0.01)
    actor.ref.tell("stop")
    with pytest.raises(StoppedError):
        await actor.ref.ask("unread", 60)
    await running
    assert not actor.ref.alive


async def test_a_crash_reaches_everyone_who_waits():
    actor = Recorder()
    asks = [actor.ref.ask("crash", 60), actor.ref.ask("unread", 60)]
    outcomes = await asyncio.gather(*asks, actor.run(), return_exceptions=True)
    assert [str(outcome) for outcome in outcomes] == ["crashed"] * 3


async def test_each_cursor_gets_all_that_waits_for_it():
    feed = Feed(max_bytes=100)
    early = feed.cursor()
    reading = asyncio.create_task(early.read())
    feed.publish("a", 1)
    assert await reading == ["a"]
    feed.publish("b", 1)
    feed.close()

    assert [await early.read(), await early.read()] == [["b"], []]
    assert await feed.cursor().read() == ["a", "b"]


async def test_a_cursor_that_falls_behind_is_told_and_goes_on_from_the_end():
    feed = Feed(max_bytes=10)
    cursor = feed.cursor()
    for number in range(100):
        feed.publish(number, 3)
        assert feed.bytes <= 10
    with pytest.raises(LaggedError):
        await cursor.read()
    feed.publish("new", 1)
    assert await cursor.read() == ["new"]


def test_the_backoff_doubles_up_to_the_limit_and_old_crashes_stop_counting():
    history = CrashHistory(RestartPolicy(backoff=1, limit=3, window=30))
    delays = [history.delay(now=0)]
    for now in (0, 10, 20):
        history.record(now)
        delays.append(history.delay(now))

    assert delays == [0, 1, 2, None]
    assert history.delay(now=31) == 0


class Clerk(Actor):
    """Takes a slot for its task, and keeps it until it is told that it is done."""

    def __init__(self, key, supervisor, slot):
        super().__init__(capacity=5)
        self.key, self.supervisor, self.slot = key, supervisor, slot
        self.granted = asyncio.Event()

    async def receive(self, letter):
        match letter.message:
            case Stop():
                self.stop()
            case (_, "done"):
                self.report(jobs=0)
            case Task():
                self.answer = await self.slot.take(waits=False)
                self.report(jobs=int(self.answer != "refused"))
            case SlotGranted():
                self.granted.set()
            case _:
                self.unhandled(letter)
        letter.reply(self)

    def report(self, jobs):
        self.supervisor.tell(Status(self.key, jobs, self._mailbox.work_read))


class Task(Work):
    def __init__(self, key):
        self.key = key


class Office(Supervisor):
    def make_child(self, key, slot):
        return Clerk(key, self.ref, slot)

    def group_of(self, key):
        return key.partition(" ")[0]

    def route(self, letter):
        message = letter.message
        if not self.deliver(message.key if isinstance(message, Task) else message[0], letter):
            letter.reply("asleep")


async def test_a_supervisor_caps_its_children_and_gives_an_idle_ones_slot_away(caplog):
    office = Office(capacity=10, slots=1, idle_timeout=60)
    running, ask = asyncio.create_task(office.run()), office.ref.ask
    ann = await ask(Task("ann"), 5)
    assert (ann.answer, (await ask(Task("bob"), 5)).answer) == ("held", "refused")
    with pytest.raises(TypeError, match="Clerk does not handle tuple"):
        await ask(("ann", "sing"), 5)
    await ask(("ann", "done"), 5)
    bob = await ask(Task("bob"), 5)
    await bob.granted.wait()

    assert (ann.ref.alive, await ask(("ann", "done"), 5), office.load()) == (
        False,
        "asleep",
        (1, 0, 0),
    )
    assert "does not handle" in caplog.text
    office.ref.tell(Shutdown())
    await running
    assert not bob.ref.alive


async def test_a_group_with_less_than_its_share_gets_the_next_free_slot():
    office = Office(capacity=10, slots=3, idle_timeout=60)
    running, ask = asyncio.create_task(office.run()), office.ref.ask
    answers = [(await ask(Task(f"ann {number}"), 5)).answer for number in range(4)]
    bob = await ask(Task("bob 0"), 5)
    await ask(("ann 0", "done"), 5)

    assert (answers, bob.answer) == (["held", "held", "held", "refused"], "coming")
    assert (await ask(Task("ann 4"), 5)).answer == "refused"
    await bob.granted.wait()
    office.ref.tell(Shutdown())
    await running
