"""The one tool that every agent in the benchmarks has."""


async def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b
