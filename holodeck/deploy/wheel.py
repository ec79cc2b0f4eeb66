"""Packs the running installation as a wheel, so that no index decides what an image runs."""

import csv
import hashlib
import io
import sys
import zipfile
from base64 import urlsafe_b64encode
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib import metadata, resources
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

DISTRIBUTION = "holodeck-runtime"
_PACKAGES = ("actors", "holodeck", "transports")
_WHEEL = "Wheel-Version: 1.0\nGenerator: holodeck\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def file_name() -> str:
    return f"{_stem()}-py3-none-any.whl"


def write_wheel(folder: Path) -> None:
    """The same installation gives the same bytes, which keeps a builder's cache valid."""
    installed, stem = metadata.distribution(DISTRIBUTION), _stem()
    files = dict(_sources()) | {
        f"{stem}.dist-info/{name}": (installed.read_text(name) or "").encode()
        for name in ("METADATA", "entry_points.txt")
    }
    files[f"{stem}.dist-info/WHEEL"] = _WHEEL.encode()
    record, listing = f"{stem}.dist-info/RECORD", io.StringIO()
    rows = [(name, _digest(data), len(data)) for name, data in files.items()]
    csv.writer(listing).writerows([*rows, (record, "", "")])
    files[record] = listing.getvalue().encode()
    with zipfile.ZipFile(folder / file_name(), "w") as wheel:
        for name, data in files.items():
            entry = zipfile.ZipInfo(name)
            entry.external_attr = 0o100644 << 16
            wheel.writestr(entry, data, zipfile.ZIP_DEFLATED)


def known_extras() -> list[str]:
    return metadata.metadata(DISTRIBUTION).get_all("Provides-Extra") or []


def constraints(extras: Iterable[str]) -> list[str]:
    """The version here of each library that the runtime needs with these extras.

    They hold together or not at all, so on a Python that one of them may refuse, none applies.
    """
    libraries = _libraries(extras)
    minor = f"3.{sys.version_info.minor}"
    rules = (each.metadata.get_all("Requires-Python") or [""] for each in libraries.values())
    floors = [s.version for rule in rules for s in SpecifierSet(rule[0]) if s.operator == ">="]
    oldest = max([minor, *floors], key=Version)
    marker = f'python_version == "{minor}" and python_full_version >= "{oldest}"'
    return [
        f"{name}=={each.version} ; {marker}"
        for name, each in sorted(libraries.items())
        # No index has what was installed from a folder, or built for this machine.
        if not (name == DISTRIBUTION or each.read_text("direct_url.json") or "+" in each.version)
    ]


def _libraries(extras: Iterable[str]) -> dict[str, metadata.Distribution]:
    found = {}
    needed = [(DISTRIBUTION, extra) for extra in ("", *extras)]
    for name, extra in needed:
        with suppress(metadata.PackageNotFoundError):
            found[name] = metadata.distribution(name)
            for each in map(Requirement, found[name].requires or ()):
                if not each.marker or each.marker.evaluate({"extra": extra}):
                    wanted = ((str(canonicalize_name(each.name)), e) for e in ("", *each.extras))
                    needed += [pair for pair in wanted if pair not in needed]
    return found


def _stem() -> str:
    return f"{DISTRIBUTION.replace('-', '_')}-{metadata.version(DISTRIBUTION)}"


def _sources() -> Iterator[tuple[str, bytes]]:
    for package in _PACKAGES:
        root = Path(str(resources.files(package)))
        for file in sorted(root.rglob("*")):
            inside = file.relative_to(root.parent)
            is_stray = any(part[0] == "." or part == "__pycache__" for part in inside.parts)
            if file.is_file() and not is_stray:
                yield inside.as_posix(), file.read_bytes()


def _digest(data: bytes) -> str:
    return f"sha256={urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b'=').decode()}"
