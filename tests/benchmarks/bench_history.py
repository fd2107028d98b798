"""Searching a long audit log over HTTP: 100,000 entries at the usual size, and so a million at ten times that."""

import json
import random
import time

from benchmarks.figures import Figure, elapsed_ms, median_ms
from permission_system.client import Client
from permission_system.events.audit import day_files
from support.audit_logs import APPROVED, DENIED, append, entry
from support.server import Server

DAYS = 25
COMMANDS = ["git status", "grep -rn handler_{} src", "sed -n 1,{}p src/api/orders.py", "ls src/part_{}"]
ASKING = ["pytest -q tests/test_{}.py", "git push origin topic-{}", "npm install left-pad@{}"]


def write_log(size):
    """One call in ten prompts, and one in a thousand is refused. A session lasts 1,000 calls."""
    chance, end = random.Random(0), time.time()

    def made(number):
        session = number // 4000 * 4 + number % 4
        outcome = DENIED if number % 1000 == 7 else APPROVED if number % 10 == 0 else {}
        commands = ["rm -rf ../backup-{}"] if outcome is DENIED else ASKING if outcome else COMMANDS
        command = "echo needle" if number == 3 else chance.choice(commands).format(chance.randrange(100_000))
        project = f"/home/ada/code/project-{session % 20}"
        who = {"sessionId": f"{session:036}", "agentName": f"agent-{session % 4}", "cwd": project, "project": project}
        rule = {"effect": "read", "surface": "bash", "origin": "builtin", "matchedPattern": "*", "waitedMs": 0.1}
        return entry(end - (size - number) * DAYS * 86_400 / size, command, **who, **rule, **outcome)

    for start in range(0, size, 10_000):
        append(map(made, range(start, start + 10_000)))


def measure(scale):
    size = 100_000 * scale
    write_log(size)

    def read_everything():
        for path in day_files():
            with path.open("rb") as file:
                for line in file:
                    json.loads(line)

    baseline = elapsed_ms(read_everything)
    with Server() as server, Client(server.url, server.token) as client:

        def page(**query):
            server.http.get("/api/decisions/search", params={"limit": 50, **query}).raise_for_status()

        def figure(name, milliseconds, **limit):
            return Figure(f"history of {size:,} decisions: {name}", "HTTP", milliseconds, "ms", **limit)

        client.me()
        yield figure("first page, with no index yet", elapsed_ms(page), at_most=300)
        built = elapsed_ms(client.overview)
        yield figure("building the whole index", built, baseline=baseline, baseline_name="json.loads of each line")
        deep = f"{day_files()[1].stem}_{day_files()[1].stat().st_size // 2}"
        for name, work, most in [
            ("first page", page, 50),
            ("a page near its beginning", lambda: page(after=deep), 50),
            ("a word that is in one entry", lambda: page(search="needle"), 500),
            ("filters that match nothing", lambda: page(agentName="agent-0", project="project-1"), 100),
            ("overview", client.overview, 300),
            ("what asks most, with rules", client.prompt_causes, 2000),
        ]:
            yield figure(name, median_ms(lambda _, work=work: work(), range(3)), at_most=most)
