"""Runs the installed `holodeck` through pipes, or on a real pty whose screen is emulated."""

import codecs
import os
import subprocess
import time

import pexpect
import pyte

from tests.support.programs import HOLODECK

PATIENCE = 150
CTRL_C, CTRL_D, UP = "\x03", "\x04", "\x1b[A"


def holodeck(*arguments, stdin=b"", cwd=None):
    """The finished process, with its output as text."""
    data = stdin.encode() if isinstance(stdin, str) else stdin
    command = [HOLODECK, *map(str, arguments)]
    done = subprocess.run(command, input=data, capture_output=True, cwd=cwd, timeout=PATIENCE)
    done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
    return done


class Terminal:
    """`text` is what a person would see, scrollback included, and `raw` is all that was written."""

    def __init__(self, *arguments, columns=100, rows=24, **variables):
        environment = {**os.environ, "TERM": "xterm-256color", "LANG": "C.UTF-8", **variables}
        self.process = pexpect.spawn(
            HOLODECK, [*map(str, arguments)], env=environment, dimensions=(rows, columns)
        )
        self.process.delaybeforesend = None
        self.raw = ""
        self._decoder = codecs.getincrementaldecoder("utf-8")()
        self._screen = pyte.HistoryScreen(columns, rows, history=100_000)
        self._stream = pyte.Stream(self._screen)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        # On a busy machine even a killed child outlasts pexpect's tenth of a second.
        self.process.terminate(force=True)
        self.process.wait()
        self.process.close()

    @property
    def text(self):
        rows = [*self._screen.history.top, *map(self._screen.buffer.get, range(self._screen.lines))]
        return "\n".join(map(self._row, rows)).rstrip()

    def press(self, keys):
        os.write(self.process.child_fd, keys if isinstance(keys, bytes) else keys.encode())

    def say(self, line):
        """Type a line at the next empty prompt."""
        self.wait_for_prompt()
        self.press(line)
        self.enter()

    def enter(self):
        before = self._cursor_row()
        self.press("\r")
        self._until(lambda: self._cursor_row() > before, "the line to be taken")

    def wait_for(self, text):
        self._until(lambda: text in self.text, repr(text))

    def wait_for_prompt(self, prompt="You:"):
        screen = self._screen
        self._until(lambda: self._row(screen.buffer[screen.cursor.y]) == prompt, repr(prompt))

    def exit_code(self):
        self._until(self.process.eof, "the exit")
        return self.process.wait()

    def _row(self, cells):
        width = max(cells or [-1]) + 1
        return "".join(cells[column].data for column in range(width)).rstrip()

    def _cursor_row(self):
        return len(self._screen.history.top) + self._screen.cursor.y

    def _until(self, condition, what):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            hopeful = not self.process.eof() and time.monotonic() < deadline
            assert hopeful, f"Waited in vain for {what}:\n{self.text}"
            try:
                written = self._decoder.decode(self.process.read_nonblocking(65536, timeout=1))
            except (pexpect.EOF, pexpect.TIMEOUT):
                continue
            self.raw += written
            self._stream.feed(written)
