"""A real agent process and real servers behind one address, any of which may be killed."""

import itertools
import json
import os
import subprocess
import sys
from contextlib import ExitStack

from permission_system import PermissionSystem
from permission_system.inbox.models import Answer
from permission_system.ledger import journal
from permission_system.ledger.states import REMOTE, REMOTE_LEASE
from permission_system.server.tokens import Tokens
from support import eventually
from support.http_proxy import Proxy
from support.ledgers import url  # noqa: F401
from support.server import Server
from support.serving import remote_environment

AGENT = """
import json, sys, time
from permission_system import PermissionSystem, Policy
from permission_system.concurrency import in_background

def until(look):
    while not (found := look()):
        time.sleep(0.02)
    return found

def take():
    turn.ack(*(tickets := until(turn.lease)))
    return [each.text for each in tickets]

system = PermissionSystem(Policy.from_dict({"permission": {"*": "ask"}}))
session = system.session(id="s")
ask = lambda **options: in_background(lambda: session.authorize("refund", {"amount": 500}, **options))
for line in sys.stdin:
    exec(f"result = {line}")
    print(json.dumps(result, default=lambda _: None), flush=True)
"""


class Balancer:
    """Gives the proxy each server's port in turn, whether it is up or not."""

    def __init__(self, servers):
        self.servers = servers
        self._requests = itertools.count()

    @property
    def port(self):
        return self.servers[next(self._requests) % len(self.servers)].port


class AgentProcess(subprocess.Popen):
    def __init__(self, proxy, secret, home):
        environment = os.environ | remote_environment(proxy.url, secret) | {"PERMISSION_SYSTEM_HOME": str(home)}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        super().__init__([sys.executable, "-c", AGENT], env=environment, text=True, bufsize=1, **pipes)

    def begin(self, code):
        self.stdin.write(code + "\n")

    def result(self):
        return json.loads(self.stdout.readline())

    def run(self, code):
        self.begin(code)
        return self.result()

    def __exit__(self, *_):
        self.kill()
        super().__exit__(*_)


def let_leases_run_out(ledger):
    with ledger.write() as transaction:
        transaction.run(f"UPDATE hosts SET renewed = renewed - {REMOTE_LEASE} WHERE id > '{REMOTE}'")


def test_a_session_goes_on_through_any_server_and_ends_with_its_agent(url, tmp_path):  # noqa: F811
    with ExitStack() as stack:
        person = stack.enter_context(PermissionSystem(ledger=url, installed_plugins=False))
        secret = Tokens(person.ledger).create("shop", "agent")
        first, second = (stack.enter_context(Server(environment={"PERMISSION_SYSTEM_LEDGER": url})) for _ in range(2))
        proxy = stack.enter_context(Proxy(balancer := Balancer([first, second])))
        agent, rival = (stack.enter_context(AgentProcess(proxy, secret, tmp_path / name)) for name in "ab")
        steering, inbox = person.steering, person.inbox

        agent.run("turn = session.turn('t')")
        agent.run("form = session.publish_form('plugin', 'surface', [{'key': 'name'}])")
        steering.steer("shop:s", "before")
        assert agent.run("take()") == ["before"]
        agent.run("plain, keyed = ask(), ask(key='k')")
        eventually(lambda: inbox.pending(session_id="shop:s").total == 2)

        # Every server dies, and one comes back.
        first.kill()
        second.kill()
        assert "connection to the server" in agent.run("plain.result().reason")
        during = steering.steer("shop:s", "during")
        first.start()
        assert agent.run("take()") == ["during"]
        eventually(lambda: steering.ticket("shop:s", during.message_id).state == "admitted")
        balancer.servers = [first]
        (form,) = person.forms.pending().items
        assert person.forms.submit(form.identity, {"name": "Ada"}).accepted
        assert agent.run("form.future.result().values") == {"name": "Ada"}
        (prompt,) = [each for each in inbox.pending().items if each.key]
        inbox.answer(prompt.identity, Answer.allow(), by="ada")
        assert agent.run("keyed.result().resolution") == "user_approved"

        # A key outlives its agent's call, and two processes race for its approval.
        assert agent.run("ask(key='race', wait=False).result().resolution") == "pending"
        inbox.answer(next(each for each in inbox.pending().items if each.key).identity, Answer.allow(), by="ada")
        for each in (agent, rival):
            each.begin("ask(key='race', wait=False).result().resolution")
        assert {agent.result(), rival.result()} == {"user_approved", "already_used"}

        # An agent that was taken for dead comes back, and still hears the Stop that it missed.
        proxy.blocked |= {"/api/agent/sync", "/api/agent/wait"}
        steering.stop("shop:s", turn_id="t")
        eventually(lambda: let_leases_run_out(person.ledger) or not steering.sessions())
        proxy.blocked.clear()
        assert agent.run("until(lambda: turn.stopped)")

        agent.run("turn, plain = session.turn(), ask()")
        prompt = eventually(lambda: [each for each in inbox.pending().items if each.identity.turn_id != "t"])[0]
        unread = steering.steer("shop:s", "never read")
        agent.kill()
        eventually(lambda: proxy.cut_streams() or inbox.get(prompt.ref).closed)
        eventually(lambda: let_leases_run_out(person.ledger) or not steering.sessions())
        assert steering.ticket("shop:s", unread.message_id).state == "abandoned"
        assert inbox.pending().items == ()
        decisions = [each for each in journal.read(person.ledger, 0).events if each.channel == "permissions:decision"]
        assert sum(each.payload["resolution"] == "user_approved" for each in decisions) == 2
        assert "Traceback" not in first.log + second.log
    assert not [*tmp_path.glob("[ab]/**/ledger*")]
