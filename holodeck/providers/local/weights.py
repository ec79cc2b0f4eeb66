"""Finds the GGUF file that `model.name` stands for, downloading and converting it once."""

import hashlib
import re
from pathlib import Path

from filelock import FileLock
from huggingface_hub import cached_assets_path

from holodeck.messages.errors import BackendInitError
from holodeck.messages.values import Progress
from holodeck.providers.local import conversion, hub
from holodeck.providers.local.child import Report

FAMILY = "smollm2"
"""In the name of every file of the one family that is converted, and needs a template of ours."""
DEFAULT_QUANTISATION = "Q4_K_M"
_PART = re.compile(r"-\d{5}-of-\d{5}\.gguf$")


def locate(name: str, agent_folder: Path, report: Report) -> Path:
    path = agent_folder / Path(name).expanduser()
    if path.is_file():
        return path
    if path.is_dir():
        files = sorted(file.name for file in path.iterdir())
        if chosen := _choose(files, ""):
            return path / chosen[0]
        return _converted(path, path.name, report)
    if name.startswith((".", "/", "~")) or name.endswith(".gguf"):
        raise BackendInitError(f"{path} does not exist")

    if "/" not in name and name.lower().startswith(FAMILY):
        name = f"HuggingFaceTB/{name}"
    # Remembering the answer is what lets a later start do without the network.
    note = _cache_entry(name, ".path")
    if note.exists() and (known := Path(note.read_text("utf-8"))).is_file():
        return known
    found = _download(name, report)
    note.write_text(str(found), "utf-8")
    return found


def _download(name: str, report: Report) -> Path:
    repository, _, quantisation = name.partition(":")
    files = hub.list_files(repository)
    if chosen := _choose(files, quantisation):
        first, *_ = (hub.fetch(repository, file, report) for file in chosen)
        return first
    folder, *_ = (hub.fetch(repository, f, report).parent for f in conversion.DESCRIPTION_FILES)
    conversion.check(folder)
    for file in files:
        if re.fullmatch(r"model[^/]*\.safetensors", file):
            hub.fetch(repository, file, report)
    return _converted(folder, repository.rpartition("/")[2], report)


def _choose(files: list[str], quantisation: str) -> list[str]:
    """The parts of one GGUF model among the files, or none if they are safetensors to convert."""
    models: dict[str, list[str]] = {}
    for file in sorted(files):
        if file.endswith(".gguf") and "mmproj" not in file:
            models.setdefault(_PART.sub(".gguf", file), []).append(file)
    if not models:
        has_weights = any(re.fullmatch(r"model[^/]*\.safetensors", file) for file in files)
        if has_weights and set(conversion.DESCRIPTION_FILES) <= set(files):
            return []
        raise BackendInitError("it holds neither a GGUF file nor a safetensors model")
    wanted = quantisation or (DEFAULT_QUANTISATION if len(models) > 1 else "")
    if matches := [model for model in models if wanted.lower() in model.lower()]:
        return models[min(matches, key=len)]
    raise BackendInitError(
        f"it has no {wanted} file. Name one, as REPOSITORY:FILE or by its path: {', '.join(models)}"
    )


def _converted(folder: Path, title: str, report: Report) -> Path:
    conversion.check(folder)
    stamps = [(shard, shard.stat().st_mtime_ns) for shard in sorted(folder.glob("*.safetensors"))]
    target = _cache_entry(str(stamps), f".{FAMILY}.gguf")
    with FileLock(target.with_suffix(".lock")):
        if not target.exists():
            draft, label = target.with_suffix(".draft"), f"Preparing {title}"
            conversion.convert(folder, draft, lambda *count: report(Progress(label, *count)))
            draft.replace(target)
    return target


def _cache_entry(key: str, suffix: str) -> Path:
    return cached_assets_path("holodeck") / (hashlib.sha256(key.encode()).hexdigest()[:24] + suffix)
