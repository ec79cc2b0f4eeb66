"""Downloads a model's files from the Hugging Face hub into its cache, with progress.

As a child process it fetches the files that it is given, and answers with their folder.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import huggingface_hub
from huggingface_hub import errors
from tqdm import tqdm  # type: ignore[import-untyped]

from holodeck.messages.errors import BackendInitError
from holodeck.messages.values import Progress
from holodeck.providers.local import child

_WORTH_A_BAR = 5_000_000


def list_files(repository: str) -> list[str]:
    with _explained():
        return huggingface_hub.list_repo_files(repository)


def fetch(repository: str, file: str, report: child.Report) -> Path:
    """The file's place in the cache, where it appears only when it is whole."""
    if isinstance(cached := huggingface_hub.try_to_load_from_cache(repository, file), str):
        return Path(cached)

    class Bar(tqdm):  # type: ignore[misc]
        def display(self, *_: Any, **__: Any) -> None:
            if (self.total or 0) >= _WORTH_A_BAR and self.n < self.total:
                report(Progress(label, int(self.n), self.total, "bytes"))

    label = f"Downloading {repository.rpartition('/')[2]}"
    with _explained():
        path = Path(huggingface_hub.hf_hub_download(repository, file, tqdm_class=Bar))
    if (size := path.stat().st_size) >= _WORTH_A_BAR:
        report(Progress(label, size, size, "bytes"))
    blob = path.resolve()
    for abandoned in blob.parent.glob(f"{blob.name}.*.incomplete"):
        abandoned.unlink(missing_ok=True)
    return path


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except errors.GatedRepoError:
        raise BackendInitError("it is gated. Accept its terms, and set HF_TOKEN") from None
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        raise BackendInitError(
            "there is no such file, folder or Hugging Face repository. A private one needs HF_TOKEN"
        ) from None
    except errors.HfHubHTTPError as error:
        status = error.response.status_code
        raise BackendInitError(f"the Hugging Face hub answered HTTP {status}") from None
    except Exception as error:  # The hub's HTTP library has no base class in common with OSError.
        raise BackendInitError(
            f"its first start needs the Hugging Face hub, and the download failed: {error}"
        ) from None


def _fetch_all(report: child.Report, repository: str, files: str) -> str:
    """The first of the files, which are separated by spaces, lies at the repository's top."""
    first, *_ = (fetch(repository, file, report) for file in files.split())
    return str(first.parent)


if __name__ == "__main__":
    child.run(_fetch_all)
