"""A reader who follows a tutorial word for word, in real terminals.

These words in the prose tell the reader what to do:

    in the first terminal       go to that terminal (also "a second", "a third"), and open it if it is new
    press `KEY`                 press that key
    Save this as `NAME`:        the next block is a file, in the terminal's present folder
    With uv:                    the next block is for that installer only (also "With pip:", "With pipx:")

The reader types the commands of a `console` block, and compares their output. A `text` block is part of what the
terminal shows by then. In both, `...` stands for any text, and ids, times, ports and the user's name may differ.
"""

import getpass
import os
import re
import socket
import time
from pathlib import Path

from support import eventually

BLOCK = re.compile(r"^```(\w+)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
INSTRUCTION = re.compile(r"[Ii]n (?:the|a) (first|second|third) terminal|[Pp]ress `(\S+)`")
FILE_NAME = re.compile(r"Save\s+this\s+as\s+`(\S+)`:\s*$")
INSTALLER = re.compile(r"With (pip|uv)x?:\s*$")
CLONE = re.compile(r'"\$HOME/permission-system(\[[\w,]+])?"')
PORT = re.compile(r"(?:(?<=127\.0\.0\.1:)|(?<=--port ))\d+")
ID = r"\b[0-9a-f]{12}\b"
VARYING = [r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d", r"\b\d+[sm]\b"]  # a time, an age


def blocks(page):
    """The prose before each code block, its language and its text."""
    parts = BLOCK.split(page.read_text())
    return list(zip(parts[::3], parts[1::3], parts[2::3], strict=False))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return str(server.getsockname()[1])


def squeezed(text):
    """Without blank lines, or the padding that depends on the width of an id or a name."""
    return "\n".join(" ".join(line.split()) for line in text.splitlines() if line.strip())


class Shell:
    """An interactive bash. Its prompt shows the number of the next command and the status of the last."""

    def __init__(self, tmux, environment):
        prompt = {"PS1": r"<\# $?>$ ", "VIRTUAL_ENV_DISABLE_PROMPT": "1"}
        variables = environment | prompt | {"TERM": "screen", "HISTFILE": os.devnull}
        command = ["env", "-i", *(f"{name}={value}" for name, value in variables.items()), "bash", "--norc"]
        self.pane = tmux.start(*command, cwd=environment["HOME"], width=200, height=50)
        self.pane.wait_for("<1 0>$")
        self.number = 0
        self.command = ""
        self.expected = None  # all that the running command should print, if the tutorial shows all of it

    def enter(self, command):
        self.number += 1
        self.command = command
        self.pane.type(f"{command}\n")

    def output(self):
        """What the last command has printed, and its exit status if it has ended."""
        screen = self.pane.capture(history=True)
        since = re.split(rf"<{self.number} \d+>\$.*\n?", screen)[-1]
        printed, *ending = re.split(rf"<{self.number + 1} (\d+)>\$", since)
        return squeezed(printed), int(ending[0]) if ending else None

    def wait(self, look, what, seconds=600):
        """Return the first true `look(output, status)`. Fail if the command ends without one."""
        deadline = time.monotonic() + seconds
        while True:
            output, status = self.output()
            if found := look(output, status):
                return found
            assert status is None and time.monotonic() < deadline, (
                f"$ {self.command}\nThe tutorial expects {what}\nThe terminal shows (status {status}):\n{output}"
            )
            time.sleep(0.05)


class Reader:
    """`source(extras)` gives the words that replace the clone's path in an install command."""

    def __init__(self, tmux, environment, installer, source):
        self.tmux, self.environment, self.installer, self.source = tmux, environment, installer, source
        self.shells = {}
        self.ids = {}  # the real one for each id that the tutorial shows
        self.ports = {}
        self.go_to("first")

    def follow(self, page):
        for prose, language, text in blocks(page):
            for terminal, key in INSTRUCTION.findall(" ".join(prose.split())):
                self.go_to(terminal) if terminal else self.press(key)
            if (only := INSTALLER.search(prose)) and only[1] != self.installer:
                continue
            if name := FILE_NAME.search(prose):
                self.save(name[1], text)
            elif language == "text":
                self.see(f"...\n{text}...", seconds=60)
            else:
                assert language == "console", f"The tutorial does not say what to do with:\n{text}"
                self.run(text)
        for name in self.shells:
            self.go_to(name)
            self.finish()

    def go_to(self, name):
        if name not in self.shells:
            self.shells[name] = Shell(self.tmux, self.environment)
        self.shell = self.shells[name]

    def press(self, key):
        self.shell.pane.keys(key.replace("Ctrl-C", "C-c"))
        self.shell.expected = None
        if key == "Ctrl-C":
            self.finish()

    def save(self, name, text):
        file = Path(self.shell.pane.show("pane_current_path"), name)
        eventually(file.parent.exists)
        file.write_text(self.localised(text))

    def run(self, transcript):
        for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", transcript, re.M):
            self.finish()
            self.shell.enter(CLONE.sub(lambda found: self.source(found[1] or ""), self.localised(command)))
            self.shell.expected = shown
            self.see(f"{shown}...")

    def finish(self):
        """Wait for the command to end. It must have printed what is shown, and succeeded if nothing is."""
        shell = self.shell
        if shell.number:
            shell.wait(lambda _, status: status is not None, "it to end")
        if shell.expected is not None:
            self.see(shell.expected)
            if not shell.expected.strip(".\n"):
                shell.wait(lambda _, status: status == 0, "it to succeed")

    def see(self, shown, seconds=600):
        pattern = self.pattern(shown)
        found = self.shell.wait(lambda output, _: pattern.fullmatch(output), f"this:\n{shown}", seconds)
        self.ids |= {name[1:]: real for name, real in found.groupdict().items()}

    def localised(self, text):
        """With the ids that the reader saw, and with ports on which nothing else listens."""
        text = re.sub(ID, lambda found: self.ids.get(found[0], found[0]), text)
        return PORT.sub(lambda found: self.ports.setdefault(found[0], free_port()), text)

    def pattern(self, shown):
        shown = PORT.sub(lambda found: self.localised(f"--port {found[0]}").split()[1], squeezed(shown))
        parts = re.split(rf"(\s*\.\.\.\s*|/home/ana\b|\bana\b|{ID}|{'|'.join(VARYING)})", shown)
        parts[::2], parts[1::2] = map(re.escape, parts[::2]), map(self.stand_in, parts[1::2])
        return re.compile(re.sub(r"(\.\*\?)+", ".*?", "".join(parts)), re.DOTALL)

    def stand_in(self, word):
        """The pattern for a word that differs from reader to reader."""
        if word.strip() == "...":
            return ".*?"
        if word.endswith("ana"):
            return re.escape(getpass.getuser() if word == "ana" else self.environment["HOME"])
        if re.fullmatch(ID, word):
            return self.ids.get(word) or f"(?P<_{word}>{ID})"
        return next(each for each in VARYING if re.fullmatch(each, word))
