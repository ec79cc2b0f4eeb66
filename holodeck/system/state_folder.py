"""The `.holodeck/` folder beside an agent file, which holds its conversations and its caches."""

from pathlib import Path

NAME = ".holodeck"


def create(agent_folder: Path) -> Path:
    """The folder, made so that its user alone can read it and git leaves it out."""
    folder = agent_folder / NAME
    folder.mkdir(mode=0o700, exist_ok=True)
    if not (ignore := folder / ".gitignore").exists():
        ignore.write_text("*\n")
    return folder
