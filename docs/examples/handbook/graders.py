"""Checks of our own, for `holodeck test`."""

from holodeck import GraderContext, GraderResult


def found_the_page(context: GraderContext) -> GraderResult:
    """Passes if a search brought up the page that the case names in its `turn_config`."""
    page = context.turn_config["page"]
    # The first line of a passage names its source.
    sources = [passage.partition("\n")[0] for passage in context.retrieval_context or ()]
    if any(page in source for source in sources):
        return GraderResult(1)
    return GraderResult(0, reason=f"Wanted {page}, but found {', '.join(sources) or 'nothing'}.")
