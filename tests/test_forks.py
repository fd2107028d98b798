"""Daemons and prefork servers: programs that fork after they have used their PermissionSystem."""

import json
import subprocess
import sys
import textwrap

from support.ledgers import url

__all__ = ["url"]

PRELUDE = """
import faulthandler, json, os, signal, sys, threading, traceback
from permission_system import Answer, PermissionSystem, Policy

faulthandler.register(signal.SIGALRM, chain=True)  # a process that hangs says where
signal.alarm(120)

def tell(*facts):
    print(json.dumps(facts), flush=True)

def in_child(work):
    if not (pid := os.fork()):
        signal.alarm(20)
        try:
            work()
        except BaseException:
            traceback.print_exc()
        os._exit(0)
    assert os.waitpid(pid, 0)[1] == 0

def ask(session, command="make"):
    return session.authorize("bash", {"command": command}).resolution

allow = lambda prompt: Answer.allow()
policy = Policy.from_dict({"permission": {"*": "ask", "bash": {"*": "ask", "ls": "allow"}}})
system = PermissionSystem(policy, installed_plugins=False, ledger=sys.argv[1] or None)
"""


def told(program, url=""):
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", PRELUDE + textwrap.dedent(program), url]
    done = subprocess.run(command, capture_output=True, text=True, timeout=150)
    assert done.stderr == ""
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_daemon_shares_the_ledger_with_other_processes_once_its_parent_has_gone():
    facts = told("""
        import subprocess
        session = system.session(id="bot", ui=lambda prompt: Answer.allow("project"))
        ask(session, "first")
        parent_lives, held_by_parent = os.pipe()
        if os.fork():
            os._exit(0)
        os.close(held_by_parent)
        os.read(parent_lives, 1)
        grants = lambda *words: subprocess.check_output([sys.executable, "-m", "permission_system", "grants", *words])
        (first,) = system.grants.all()
        grants()  # the last process to close a ledger deletes its write-ahead log
        tell(ask(session, "second"), b"second" in grants())
        grants("revoke", first.id)
        tell(len(system.grants.all()), [each.session_id for each in system.steering.sessions()])
    """)
    assert facts == [["user_approved_for_project", True], [1, ["bot"]]]


def test_workers_ask_in_an_inherited_session_without_taking_it_from_their_parent(url):
    program = """
        session = system.session(id="web", ui=lambda prompt: Answer.allow("session"))
        ask(session, "granted")

        def work():
            tell(ask(session, f"./job-{os.getpid()}"), ask(session, "granted"))
            tell(system.inbox.history().items[0].identity.session_id == f"web.{os.getpid()}")
            system.close()

        in_child(work)
        in_child(work)
        tell(ask(session, "another"), ask(session, "granted"))
        system.close()
    """
    asks = ["user_approved_for_session", "session_approved"]
    assert told(program, url) == [asks, [True], asks, [True], asks]


def test_worker_hears_its_own_events_and_none_that_its_parent_had_queued():
    facts = told("""
        heard, release = [], threading.Event()
        parent = os.getpid()

        def listen(event):
            if os.getpid() == parent:
                release.wait()
            heard.append(event.value)

        system.events.on("permissions:decision", listen)
        session = system.session()
        ask(session, "one"), ask(session, "two")
        in_child(lambda: (ask(session, "three"), system.events.flush(30), tell(*heard)))
        release.set()
        system.events.flush(30)
        tell(*heard)
    """)
    assert facts == [["three"], ["one", "two"]]


def test_fork_while_other_threads_ask_leaves_both_sides_working(url):
    program = """
        system.events.on("permissions:decision", lambda event: None)
        results, going = set(), True

        def keep_asking(session):
            while going:
                results.update([ask(session), ask(session, "ls")])

        shared, *others = (system.session(ui=allow) for _ in range(4))
        threads = [threading.Thread(target=keep_asking, args=[each], daemon=True) for each in (shared, *others)]
        for thread in threads:
            thread.start()
        for _ in range(12):
            in_child(lambda: tell(ask(system.session(ui=allow)), ask(shared), ask(shared, "ls")))
        going = False
        for thread in threads:
            thread.join()
        tell(*sorted(results))
    """
    *children, parent = told(program, url)
    assert children == [["user_approved", "user_approved", "policy_allow"]] * 12
    assert parent == ["policy_allow", "user_approved"]


def test_a_fork_waits_for_a_module_that_another_thread_loads_for_its_first_call():
    facts = told("""
        loading, forking = threading.Event(), threading.Event()

        def hold_the_first_module(event, arguments):
            if event == "exec" and "permission_system" in arguments[0].co_filename and not loading.is_set():
                loading.set()
                forking.wait()

        session = system.session(ui=None)
        sys.addaudithook(hold_the_first_module)
        os.register_at_fork(before=forking.set)
        sys.setswitchinterval(1)  # so that the other thread goes on only if the fork waits
        threading.Thread(target=ask, args=[session, "./job > out.txt"]).start()
        loading.wait()
        in_child(lambda: tell(ask(system.session(ui=allow), "./job > out.txt")))
    """)
    assert facts == [["user_approved"]]


def test_child_refuses_a_sqlite_ledger_that_was_stuck_in_a_transaction():
    facts = told("""
        from permission_system.concurrency import timeouts
        import logging
        logging.disable()
        timeouts.LOCK_TIMEOUT = 0.1
        session = system.session(ui=allow)
        with system.ledger.write():
            in_child(lambda: tell("forked" in session.authorize("bash", {"command": "make"}).reason))
        timeouts.LOCK_TIMEOUT = 30
        in_child(lambda: tell(ask(session)))
    """)
    assert facts == [[True], ["user_approved"]]


def test_a_child_judges_although_another_thread_was_judging_at_the_fork():
    script = """
from permission_system.policy.protection import Protection
from functools import cached_property

held, done = threading.Event(), threading.Event()
def hold():
    for each in vars(Protection).values():
        if isinstance(each, cached_property) and hasattr(each, "lock"):
            each.lock.acquire()
    held.set()
    done.wait()
threading.Thread(target=hold, daemon=True).start()
held.wait()
in_child(lambda: tell(ask(system.session(), "./job > out.txt")))
"""
    done = subprocess.run([sys.executable, "-c", PRELUDE + script, ""], capture_output=True, text=True)
    assert json.loads(done.stdout) == ["confirmation_unavailable"], done.stderr
