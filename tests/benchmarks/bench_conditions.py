"""What a condition adds to a call that a rule settles."""

import statistics
import tempfile

from benchmarks.figures import Figure, median_ms
from permission_system import PermissionSystem, Policy

OVER_100 = [{"action": "allow"}, {"when": "input.amount > 100", "action": "ask"}]


def measure(scale):
    """Each policy has rules for as many other tools. They take turns on the same calls."""
    tools = ["refund", *(f"tool{n}" for n in range(20 * scale))]
    calls = [{"order": f"order-{n}", "amount": n % 100, "reason": "It came broken"} for n in range(300)]
    with tempfile.TemporaryDirectory() as project, PermissionSystem() as system:
        sessions = [
            system.session(project, policy=Policy.from_dict({"permission": dict.fromkeys(tools, rule)}))
            for rule in (OVER_100, "allow")
        ]
        assert all(session.authorize("refund", calls[0]) for session in sessions)
        rounds = [
            [
                median_ms(lambda input, session=session: session.authorize("refund", input), calls)
                for session in sessions
            ]
            for _ in range(9)
        ]
    with_one, without = (statistics.median(times) * 1000 for times in zip(*rounds, strict=True))
    yield Figure(
        "authorize under a rule with a condition", "library", with_one, "µs", without, "with none", at_most=1.3
    )
