"""Short ways to write journals in a test."""

from hashlib import sha256

from holodeck.store import Batch, Key

KEY = Key("demo", "default", "one")


def batch(body=b"body", title="title", at=1.0, **more):
    return Batch(body, title, at, **more)


async def write(store, key, *bodies, title="title", at=1.0, **more):
    seq = await store.seq(key)
    for body in bodies:
        seq = await store.append(key, seq, Batch(body, title, at, **more))
    return seq


async def bodies(store, key=KEY):
    return list((await store.load(key)).bodies)


def blobs(*contents):
    return {sha256(content).hexdigest(): content for content in contents}


async def files(store, key=KEY):
    """The contents of the journal's blobs, sorted."""
    return sorted([await store.blob(key, digest) for digest in await store.digests(key)])


def holding(folder, text):
    """The files under the folder in which these bytes can be found."""
    return [path.name for path in folder.rglob("*") if path.is_file() and text in path.read_bytes()]
