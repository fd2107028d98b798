"""A call that a grant covers, among 20 grants at the usual size, and a new grant that settles 100 waiting calls."""

from concurrent.futures import wait
from functools import partial

from benchmarks.figures import Figure, elapsed_ms, in_turns
from permission_system import Answer, PermissionSystem
from permission_system.concurrency import in_background
from support import eventually
from support.gating import bash, policy


def measure(scale):
    with PermissionSystem(policy(), installed_plugins=False) as system:
        yield covered(system, 20 * scale)
        yield settled(system, 100 * scale)


def covered(system, count):
    """The grant that covers it is the last to be tried."""

    def call(session, number):
        assert session.authorize(*bash(f"make target-0 N={number}")).resolution == "session_approved"

    with system.session(ui="inbox") as one, system.session(ui="inbox") as many:
        for session, grants in ((one, 1), (many, count)):
            for number in reversed(range(grants)):
                system.grants.add("session", "bash", f"make target-{number} *", session_id=session.id)
        baseline, took = in_turns(200, partial(call, one), partial(call, many))
    name = f"a call that one of {count:,} grants covers"
    return Figure(name, "library", took, "ms", baseline, "with one grant", at_most=2 + count / 10)


def settled(system, count):
    def wait_for(release):
        deciding = [in_background(session.authorize, *bash(f"make test-{number}")) for number in range(count)]
        eventually(lambda: system.inbox.pending(limit=1).total == count)
        took = elapsed_ms(lambda: (release(), wait(deciding)))
        assert all(each.result().allowed for each in deciding)
        return took

    def answer_each():
        while prompts := system.inbox.pending().items:
            for prompt in prompts:
                system.inbox.answer(prompt.identity, Answer.allow(), by="ada")

    with system.session(ui="inbox") as session:
        baseline = wait_for(answer_each)
        took = wait_for(lambda: system.grants.add("session", "bash", "make *", session_id=session.id))
    name = f"a new grant allows {count:,} waiting calls"
    return Figure(name, "library", took, "ms", baseline, "answering each", at_most=2)
