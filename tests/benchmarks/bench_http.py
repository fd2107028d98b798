"""The server, from other processes on loopback."""

import http.client
import json
import multiprocessing
import resource
import statistics
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial

import psutil

from benchmarks.figures import Figure, elapsed_ms, in_turns, median_ms
from permission_hookspecs.events import PromptIdentity
from permission_system import Answer
from permission_system.client import Client
from permission_system.concurrency import in_background
from permission_system.inbox.prompts import open_prompt
from support import eventually, ledgers
from support.server import Server
from support.serving import PUSH, OwningAgent, remote_environment, remote_system

ROUNDS = 100
PAGE = 100
REMOTE_AGENTS = 1000
ALLOW = Answer.allow()


def measure(scale):
    with Server() as server, Client(server.url) as client, OwningAgent() as owner:
        yield from latencies(server, client, owner)
        yield from remote_calls(server, client, owner)
        yield from throughput(server, owner, 1000 * scale)
        yield from listing(server, client, owner, 10_000 * scale)
    if scale == 1:  # ten times as many remote agents need several servers
        with Server() as server, Client(server.url) as client, OwningAgent() as owner:
            yield from waiting(server, client, owner)


def memory(server, name, limit):
    return Figure(name, "HTTP", psutil.Process(server.process.pid).memory_info().rss / 1e6, "MB", at_most=limit)


def next_opened(events):
    return next(event for event in events if event.channel == "prompts:opened").payload


def latencies(server, client, owner):
    def reach_page(_):
        waiter = owner.ask()
        client.prompt(next_opened(events)["promptId"])
        return waiter

    def steer():
        took = elapsed_ms(client.steer, owner.id, "Use the staging bucket", guard=guard)
        turn.ack(*turn.lease())
        return took

    with client.events() as events:
        took = median_ms(reach_page, range(ROUNDS))
        yield Figure("a prompt is opened, streamed and fetched", "HTTP", took, "ms", at_most=50)
    owner.replace_owner()
    times = []
    for _ in range(ROUNDS):
        with owner.turns.begin() as turn:
            guard = client.snapshot(owner.id).session.guard
            times.append(steer())
    yield Figure("a guarded steer", "HTTP", statistics.median(times), "ms")


def remote_calls(server, client, owner):
    def approved(answer=ALLOW, **options):
        deciding = in_background(partial(session.authorize, "bash", PUSH, can_edit=True, can_note=True, **options))
        client.answer(PromptIdentity.model_validate(next_opened(events)), answer)
        assert deciding.result().allowed

    def resumed(number):
        call = partial(session.authorize, "bash", PUSH, key=f"call-{number}", wait=False)
        assert call().resolution == "pending"
        client.answer(PromptIdentity.model_validate(next_opened(events)), ALLOW)
        assert call().allowed

    edit = Answer.allow(input={"command": "git push --dry-run"}, note="Try it first")
    with client.events() as events, remote_system() as system:
        session = system.session(environment=remote_environment(server.url, owner.token("agent")[1]))
        plain, edited, keyed = in_turns(ROUNDS // 2, lambda _: approved(), lambda _: approved(edit), resumed)
    yield Figure("a remote agent's ask, approved at once", "HTTP", plain, "ms")
    yield Figure("the same, approved with an edit", "HTTP", edited, "ms", plain, "with none", at_most=2)
    yield Figure("a keyed call is parked, approved and resumed", "HTTP", keyed, "ms", plain, "a plain ask", at_most=3)


@contextmanager
def plain_http(server, token=None):
    """httpx takes more time for a request than the server does, and would be what is measured."""
    headers = {"Authorization": f"Bearer {token or server.token}", "Content-Type": "application/json"}

    def request(method, path, body=None):
        connection.request(method, path, body and json.dumps(body).encode(), headers)
        reply = connection.getresponse()
        assert reply.status == 200
        return reply.read()

    with closing(http.client.HTTPConnection("127.0.0.1", server.port)) as connection:
        yield request


def throughput(server, owner, count, workers=4):
    def work(_):
        with plain_http(server) as request:
            for _ in range(count // workers):
                waiter = owner.ask()
                body = {"identity": waiter.prompt.identity.to_wire(), "answer": {"action": "allow"}}
                request("POST", "/api/prompts/answer", body)
                assert waiter.future.result().answer.allowed

    with ThreadPoolExecutor(workers) as pool:
        took = elapsed_ms(lambda: list(pool.map(work, range(workers))))
    yield Figure("prompts opened, and answered over HTTP", "HTTP", count / took * 1000, "a second", at_least=500)


def listing(server, client, owner, count):
    """Each tenant has a page of prompts."""

    def fill(tenants):
        for tenant in tenants:
            owned = owner.owner.open_session(f"tenant:t{tenant}/s", agent="main", cwd="/project", project="/project")
            for _ in range(PAGE):
                open_prompt(owned, ledgers.PUSH, timeout=None)

    def page_ms(token):
        with plain_http(server, token) as request:
            assert len(json.loads(request("GET", "/api/prompts"))["items"]) == PAGE
            return median_ms(lambda _: request("GET", "/api/prompts"), range(40))

    limited, tenants = owner.tokens.create("customer", "approver", tenants=["t0"]), count // PAGE
    fill([0])
    alone = page_ms(limited)
    fill(range(1, tenants))
    yield Figure(f"a page of {count:,} pending prompts", "HTTP", page_ms(server.token), "ms", at_most=100)
    yield Figure(
        f"a tenant's page among {tenants:,} tenants", "HTTP", page_ms(limited), "ms", alone, "alone", at_most=3
    )
    yield Figure(f"all pages of {count:,} pending prompts", "HTTP", elapsed_ms(list, client.pending()), "ms")
    yield memory(server, "the server's memory after that", 150)


def run_agents(url, secret):
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 4096), hard))
    with remote_system() as system:
        sessions = [system.session(environment=remote_environment(url, secret)) for _ in range(REMOTE_AGENTS)]
        deciding = [in_background(session.authorize, "bash", PUSH) for session in sessions]
        return {each.result().reason or each.result().resolution for each in deciding}


def waiting(server, client, owner):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool, plain_http(server) as request:

        def all_wait():
            time.sleep(0.1)
            return json.loads(request("GET", "/api/prompts?limit=1"))["total"] == REMOTE_AGENTS

        agents = pool.submit(run_agents, server.url, owner.token("agent")[1])
        try:
            took = elapsed_ms(eventually, all_wait, 90)
            yield Figure(f"{REMOTE_AGENTS:,} remote agents start and are all waiting", "HTTP", took / 1000, "s")
            yield memory(server, "the server's memory while they wait", 150)
            began = time.perf_counter()
            for prompt in list(client.pending()):
                request(
                    "POST", "/api/prompts/answer", {"identity": prompt.identity.to_wire(), "answer": ALLOW.to_wire()}
                )
            assert agents.result() == {"user_approved"}
            yield Figure("all of them are approved", "HTTP", time.perf_counter() - began, "s")
        except BaseException:
            server.kill()  # or the agents would wait for their deadline
            raise
