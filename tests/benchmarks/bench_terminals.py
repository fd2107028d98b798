"""The terminal guard's cost, with 20 times `scale` other agents' records and processes about."""

import shutil
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

from benchmarks.figures import Figure, elapsed_ms, median_ms
from permission_forwarding.files import private_dir
from permission_system.terminals import agents, processes
from permission_system.terminals.providers import TmuxProvider
from permission_system.terminals.sending import Terminals
from support.stand_in import StandIn, on_pty
from support.tmux import Tmux

SCREEN = "".join(f"\n  line {number} of an answer that fills most of the terminal's width" for number in range(40))
SCREEN += f"\n{'─' * 100}\n> "


def measure(scale):
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        for _ in range(20 * scale):
            other = stack.enter_context(subprocess.Popen(["sleep", "600"], process_group=0))
            stack.callback(other.kill)
            private_dir(agents.state_folder()).joinpath(str(other.pid)).touch()
        yield from held_pty(folder)
        if shutil.which("tmux"):
            yield from tmux_pane(folder)


def held_pty(folder):
    terminals = Terminals()
    agent, beneath = StandIn(folder / "held"), StandIn(folder / "beneath")
    with on_pty(*agent.argv) as master, terminals.hold(master) as handle:
        agent.show(SCREEN)
        recording = median_ms(lambda pid: agents.record_agent_state("working", pid), [agent.pid] * 300)
        guard = terminals.guard("pty", handle.name)
        with patch.object(processes, "members", wraps=processes.members) as scan:
            cost = median_ms(lambda _: guard.evaluate(), range(2000))
        yield Figure("terminal guard, held PTY", "library", cost, "ms", at_most=0.2)
        yield Figure("process scans in 2,000 ordinary evaluations", "library", scan.call_count, "scans", at_most=0)
        yield Figure("recording an agent's hook state", "library", recording, "ms")
        yield Figure(
            "sending 100 KB with its pause, held PTY", "library", elapsed_ms(sent, handle, "word " * 20_000), "ms"
        )
    with on_pty("sh", "-c", f"{beneath.line}; exit") as master, terminals.hold(master) as handle:
        beneath.show(SCREEN)
        guard = terminals.guard("pty", handle.name)
        cost = median_ms(lambda _: guard.evaluate(), range(200))
        yield Figure("terminal guard, agent beneath a shell", "library", cost, "ms")


def sent(handle, text):
    assert handle.send(text).sent


def tmux_pane(folder):
    agent = StandIn(folder / "tmux")
    with Tmux() as tmux:
        pane = tmux.start(*agent.argv)
        agent.show(SCREEN)
        guard = Terminals().guard(TmuxProvider(tmux.socket), pane.id)
        cost = median_ms(lambda _: guard.evaluate(), range(100))
        bare = median_ms(lambda _: pane.capture(), range(100))
        yield Figure("terminal guard, tmux", "library", cost, "ms", bare, "one tmux command", at_most=2)
