"""Attachments, by every way that they come over HTTP."""

import base64

import pytest

from tests.attachments import samples
from tests.http.client import CHAT, encoded, frames, problem, run_input, text_of, user

pytestmark = pytest.mark.slow


def test_files_reach_the_model_and_are_still_there_on_another_server(
    serve, write_agent, provider, model
):
    api, picture = serve(agent := write_agent(provider)), samples.image()
    upload = api.post("/files", files={"file": ("uploaded.md", b"# From an upload")}).json()
    wrapped = base64.encodebytes(picture).decode()
    inline = {"content": wrapped, "mime_type": "image/png"}
    api.say("Look", files=[inline, upload])
    form = [
        ("files", ('Bericht "März".pdf', samples.pdf("Revenue grew"), "application/pdf")),
        ("files", ("table.csv", b"city\r\nOslo\r\n", "application/vnd.ms-excel")),
    ]
    fields = {"message": "Read", "session_id": "s"}
    assert "Oslo" in text_of(frames(api.post(f"{CHAT}/stream/multipart", data=fields, files=form)))

    other = serve(agent)
    other.say("And now?")
    first, second, _ = [m for m in model.requests[-1].messages if m["role"] == "user"]
    assert first["images"] == [encoded(picture)]
    assert "From an upload" in first["text"]
    assert "Revenue grew" in second["text"]
    names = [file["filename"] for m in other.messages() for file in m.get("files", ())]
    assert names == ["attachment.png", "uploaded.md", 'Bericht "März".pdf', "table.csv"]


def test_a_form_with_its_optional_inputs_left_blank_is_a_plain_message(serve, write_agent):
    body = (
        b'--x\r\nContent-Disposition: form-data; name="message"\r\n\r\nHi\r\nyou\r\n'
        b'--x\r\nContent-Disposition: form-data; name="session_id"\r\n\r\n\r\n'
        b'--x\r\nContent-Disposition: form-data; name="files"; filename=""\r\n\r\n\r\n--x--\r\n'
    )
    headers = {"Content-Type": "multipart/form-data; boundary=x"}
    response = serve(write_agent()).post(f"{CHAT}/multipart", content=body, headers=headers)
    assert response.json()["content"] == "You said: Hi\nyou"


@pytest.mark.parametrize(
    ("name", "content", "status", "error"),
    [
        ("a.png", lambda: "not base64!", 400, "invalid_file"),
        ("a.pdf", lambda: encoded(b"%PDF-1.7 and nothing more"), 400, "invalid_file"),
        ("a.exe", lambda: encoded(b"MZ\0\0"), 400, "invalid_file"),
        ("a.docx", lambda: encoded(samples.archive("word/document.xml", 600)), 413, "too_large"),
        ("a.png", lambda: encoded(samples.image() + bytes(10 << 20)), 413, "too_large"),
    ],
)
def test_a_bad_file_is_named_and_leaves_the_session_usable(
    serve, write_agent, name, content, status, error
):
    api = serve(write_agent())
    response = api.chat("Look", files=[{"content": content(), "filename": name}])
    assert name in problem(response, status, error)
    api.say("Hi")
    assert api.said() == ["Hi", "You said: Hi"]


def test_a_history_cannot_name_an_upload_without_end(serve, write_agent):
    api = serve(write_agent())
    upload = api.post("/files", files={"file": ("a.txt", b"a")}).json()
    messages = [{"role": "user", "content": [{"type": "file", "file": upload}]}]
    for count, status in [(100, 200), (101, 413)]:
        response = api.post("/v1/chat/completions", json={"messages": messages * count})
        assert response.status_code == status
    part = {"type": "document", "source": {"type": "file", "value": upload["file_id"]}}
    history = [user("1", [part]), {"id": "2", "role": "assistant", "content": "Seen."}] * 101
    refused = api.post("/awp", json=run_input(*history, user("3", "Hi")))
    assert "100 files" in problem(refused, 413, "too_large")


def test_the_limits_on_files_hold_in_json_and_in_forms(serve, write_agent):
    api, fields = serve(write_agent()), {"message": "Look"}
    problem(api.chat("Look", files=[{"content": "YQ=="}] * 11), 413, "too_large")
    for files in ([("files", ("a.txt", b"a"))] * 11, {"files": ("a.png", bytes((50 << 20) + 1))}):
        problem(api.post(f"{CHAT}/multipart", data=fields, files=files), 413, "too_large")
    as_text = api.post(f"{CHAT}/multipart", data=fields, files={"files": (None, "report.pdf")})
    assert "not a file" in problem(as_text, 422, "invalid_request")
    misplaced = api.post(f"{CHAT}/multipart", data=fields, files={"file": ("a.txt", b"a")})
    assert "`files`" in problem(misplaced, 422, "invalid_request")
