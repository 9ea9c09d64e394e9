"""A real pseudo-terminal with a shell's job control, and an emulator that shows what a person would see on it."""

import contextlib
import fcntl
import os
import select
import struct
import termios

import pyte
from harness import wait_until

ENTER, LEAVE = b"\x1b[?1049h", b"\x1b[?1049l"


class Terminal:
    def __init__(self, project, command, columns=100, rows=30, env=None, **streams):
        self.master, self.slave = os.openpty()
        self.screen = pyte.Screen(columns, rows)
        self.emulator = pyte.ByteStream(self.screen)
        self.received = b""
        self.resize(columns, rows)
        self.first_modes = self.modes()
        self.process = project.start(
            command,
            env={"TERM": "xterm-256color", "NO_COLOR": ""} | (env or {}),
            preexec_fn=lambda: fcntl.ioctl(self.slave, termios.TIOCSCTTY, 0),
            **dict.fromkeys(["stdin", "stdout", "stderr"], self.slave) | streams,
        )

    def modes(self):
        return termios.tcgetattr(self.slave)

    def resize(self, columns, rows):
        """The screen is wiped, so all that is on it afterwards was drawn anew."""
        self.read()
        self.screen.resize(rows, columns)
        self.screen.reset()
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def type(self, keys):
        os.write(self.master, keys.encode())

    def read(self):
        """Returns the screen's text."""
        with contextlib.suppress(OSError):
            while select.select([self.master], [], [], 0)[0]:
                data = os.read(self.master, 65536)
                self.received += data
                self.emulator.feed(data)
        return "\n".join(self.screen.display)

    def wait_for(self, *parts):
        """Returns the screen's text once it has all of `parts`."""

        def shown():
            has_ended = self.process.poll() is not None
            text = self.read()
            is_complete = all(part in text for part in parts)
            assert is_complete or not has_ended, text
            return is_complete and text

        return wait_until(shown)

    def finish(self):
        """Returns the exit status."""
        wait_until(lambda: self.read() and self.process.poll() is not None)
        self.read()
        return self.process.returncode

    def assert_restored(self):
        assert self.received.rindex(ENTER) < self.received.rindex(LEAVE)
        assert not self.screen.cursor.hidden
        assert self.modes() == self.first_modes

    def after_view(self):
        return self.received.rpartition(LEAVE)[2].decode()
