"""Short ways to write journals in a test."""

from holodeck.store import Batch, Key

KEY = Key("demo", "default", "one")


def batch(body=b"body", title="title", at=1.0):
    return Batch(body, title, at)


async def write(store, key, *bodies, title="title", at=1.0):
    seq = await store.seq(key)
    for body in bodies:
        seq = await store.append(key, seq, Batch(body, title, at))
    return seq


async def bodies(store, key=KEY):
    return list((await store.load(key)).bodies)


def holding(folder, text):
    """The files under the folder in which these bytes can be found."""
    return [path.name for path in folder.rglob("*") if path.is_file() and text in path.read_bytes()]
