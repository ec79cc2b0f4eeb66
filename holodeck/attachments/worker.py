"""The program that reads documents, one job after another.

Each library loads only when a file has passed the cheap checks, so a bad file is refused quickly.
"""

import importlib
import io
import os
import sys
import threading
import zipfile

from msgspec import msgpack
from msgspec.structs import replace

from holodeck.attachments.document import DOCUMENT_TYPES, NOT_WHAT_IT_CLAIMS, Document
from holodeck.attachments.jobs import LENGTH, Job, RefusalError, Refused, frame
from holodeck.attachments.readers.omissions import Omissions
from holodeck.messages.values import storable

MAX_UNPACKED_BYTES = 200 * 1024 * 1024
MAX_MEMORY_BYTES = 2 * 1024 * 1024 * 1024

_FORMAT_BY_FOLDER = {"word": "docx", "xl": "xlsx", "ppt": "pptx"}


def convert(job: Job) -> Document | Refused:
    try:
        return _read(job)
    except RefusalError as refusal:
        return Refused(*refusal.args)
    except MemoryError:
        return Refused(f"takes more than {MAX_MEMORY_BYTES >> 30} GB to read", too_large=True)
    except Exception as error:  # A parser may raise anything at a damaged file.
        return Refused(f"cannot be read: {storable(str(error) or repr(error))[:200].rstrip('.')}")


def _read(job: Job) -> Document:
    kind, omissions = _format(job), Omissions()
    reader = importlib.import_module(f"holodeck.attachments.readers.{kind}")
    parts, length = [], 0
    for part in reader.read(job, omissions):
        if text := storable(part.text.strip()):
            parts.append(replace(part, text=text))
            if not part.is_record:  # Its reader counts a row without the names that it repeats.
                job.check_length(length := length + len(text))
    return Document(DOCUMENT_TYPES[f".{kind}"], tuple(parts), omissions.notices())


def _format(job: Job) -> str:
    if not job.data.startswith(b"PK"):
        if job.is_html and not job.data.startswith(b"%PDF-"):
            return "html"
        if b"%PDF-" in job.data[:1024]:
            return "pdf"
        raise RefusalError(NOT_WHAT_IT_CLAIMS)  # Office keeps a file with a password in no ZIP.
    with zipfile.ZipFile(io.BytesIO(job.data)) as archive:
        members = archive.infolist()
    # zipfile gives a reader no more of a member than the size that is declared here.
    if sum(member.file_size for member in members) > MAX_UNPACKED_BYTES:
        raise RefusalError(f"unpacks to more than {MAX_UNPACKED_BYTES >> 20} MB", True)
    for member in members:
        if kind := _FORMAT_BY_FOLDER.get(member.filename.partition("/")[0]):
            return kind
    raise RefusalError("is an archive, but not a DOCX, XLSX or PPTX file")


def main() -> None:
    if sys.platform == "linux":
        import resource

        if resource.getrlimit(resource.RLIMIT_DATA)[0] == resource.RLIM_INFINITY:
            resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    jobs, answers = sys.stdin.buffer, os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What a library prints must not pass for an answer.

    def answer(job: Job) -> None:
        answers.write(frame(convert(job)))
        answers.flush()

    # This thread only reads, so that it sees the pipe close when the parent dies in mid-job.
    while header := jobs.read(LENGTH.size):
        job = msgpack.decode(jobs.read(*LENGTH.unpack(header)), type=Job)
        threading.Thread(target=answer, args=(job,), daemon=True).start()
    os._exit(0)


if __name__ == "__main__":
    main()
