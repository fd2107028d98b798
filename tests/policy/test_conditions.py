"""Rules with conditions, and patterns on a custom tool's arguments."""

import json
import subprocess
import sys
from decimal import Decimal

import jsonc
import pytest
from hypothesis import given
from hypothesis import strategies as st

from permission_system import Policy, PolicyError
from permission_system.policy.grants import covers
from permission_system.policy.lint import lint
from permission_system.policy.merging import merge
from permission_system.policy.offers import asked, chosen
from support import cli

OVER_100 = {"when": "input.amount > 100", "action": "ask"}
REFUND = {"permission": {"refund": [{"action": "allow"}, OVER_100]}}
SQL = {"permission": {"sql": {"*": "allow", "DELETE *": "ask", "DROP *": "deny"}}}


def outcome(when, input, **options):
    """True, False, or None if it could not be evaluated."""

    def matches(action, otherwise):
        policy = Policy.from_dict({"permission": {"t": [otherwise, {"when": when, "action": action}]}})
        return policy.check("t", input, **options).action == action

    return {(True, True): True, (False, False): False, (False, True): None}[
        matches("allow", "deny"), matches("deny", "allow")
    ]


@pytest.mark.parametrize(
    ("amount", "expected"),
    [
        *[(each, True) for each in (101, 100.5, 2**63, Decimal("100.01"))],
        *[(each, False) for each in (100, -5, 99.9, Decimal("12.50"))],
        *[(each, None) for each in ("5", None, True, [5], {}, float("nan"), 10**30, "\ud800", Decimal("NaN"))],
        (Decimal("100.000000000000000000001"), None),
    ],
)
def test_a_comparison_has_an_answer_only_for_a_number(amount, expected):
    assert outcome("input.amount > 100", {"amount": amount}) is expected


@pytest.mark.parametrize(
    ("when", "value", "expected"),
    [
        ("input.a == 1", 1.0, True),
        ("input.a == 1", "1", None),
        ("1 != input.a", "1", None),
        ("input.a == true", 1, None),
        ("input.a != 'prod'", ["prod"], None),
        ("input.a != 'prod'", None, None),
        ("input.a == null", "x", False),
        ("input.a == null", None, True),
        ("input.a == [1, 2]", (1, 2), True),
        ("type(input.a) == string", "x", True),
        ("type(input.a) == string", 1, False),
        ("input.a in [1, 2]", 2, True),
        ("input.a in [1, 2]", "2", None),
        ("!(input.a in ['x]', \"y\"])", 7, None),
        ("true && input.a in ['a', 'b']", "c", False),
        ("input.a + 1 in [1, 2]", 1, True),
        ("input.a == '(b in [1])'", "(b in [1])", True),
        ("'a' in input", 0, True),
        ("1 in input.a", ["1"], None),
        ("1 in input.a", ["x", 1.0], True),
        ("1 in input.a", [True], None),
        ("1 in input.a", [], False),
        ("1 in input.a", {"1": 0}, None),
        ("-1 in input.a", list(range(20_000)), False),
        ("!(input.a[0] in input.a[1] + [2])", ["2", []], None),
        ("input.a.all(n, n in [1] + [2] || n == 3) ? 1 in [1] == true : false", [2, 3], True),
        ("size([1 in input.a, {'k': 2 in input.a}]) == 2", [1], True),
        ("'a in b' in input.a // it's in\n && '''it's in''' in input.a", ["a in b", "it's in"], True),
        ("input.a == [1, 2]", ["1", "2"], None),
        ("input.a != {'n': 1}", {"n": True}, None),
        ("input.a", "yes", None),
        ("input.b > 1", 5, None),
        ("has(input.b) && input.b > 1", 5, False),
        ("input.a.lowerAscii() == 'x'", "X", True),
        ("input.a.all(n, n >= 0)", list(range(20_000)), None),
        ("sqlEffect(input.a) == 'query'", "select 1", True),
        ("sqlEffect(input.a) == 'query'", "select 1; update t set a = 1 where b = 2", False),
        ("sqlEffect(input.a) == 'destroy'", "/* x */ DROP TABLE t", True),
        ("sqlEffect(input.a) == 'destroy'", 5, None),
    ],
)
def test_expressions(when, value, expected):
    assert outcome(when, {"a": value, "unrelated": object()}) is expected


def test_a_condition_sees_who_calls():
    when = "agent == 'bot' && tenant == 'acme' && metadata.tier > 1"
    assert outcome(when, {}, agent="bot", tenant="acme", metadata={"tier": 2}) is True
    assert outcome(when, {}, agent="bot", metadata={"tier": 2}) is False
    assert outcome(when, {}, agent="bot", tenant="acme") is None


@given(
    st.lists(st.tuples(st.sampled_from(["allow", "ask", "deny"]), st.none() | st.integers(0, 5)), min_size=1),
    st.integers(0, 6) | st.text(max_size=1),
)
def test_the_last_match_wins_and_doubt_never_allows(rules, n):
    written = [{"action": action} | ({} if over is None else {"when": f"input.n > {over}"}) for action, over in rules]
    matching = [a for a, over in rules if over is None or (n > over if isinstance(n, int) else a != "allow")]
    if isinstance(n, str) and [a for a, over in rules if over is None or a == "deny"][-1:] == ["deny"]:
        matching.append("deny")
    verdict = Policy.from_dict({"permission": {"t": written}}).check("t", {"n": n})
    assert verdict.action == (matching[-1] if matching else "ask")


@pytest.mark.parametrize(
    "permission",
    [
        {"refund": [{"when": "input.country == 'xx'", "action": "deny"}, OVER_100]},
        {"refund": [{"when": "input.amount > 1000", "action": "deny"}, OVER_100]},
        {"refund": ["deny", OVER_100]},
        {"re*": "deny", "refund": OVER_100},
        {"*": "deny", "refund": OVER_100},
    ],
)
def test_an_ask_that_cannot_be_evaluated_lifts_no_deny(world, permission):
    assert world.check({"permission": permission}, "refund", {"country": "xx", "amount": 500}).action == "ask"
    assert world.check({"permission": permission}, "refund", {"country": "xx", "amount": "500"}).action == "deny"


CI_MAY = ["deny", {"when": "agent == 'ci'", "action": "allow"}]


@pytest.mark.parametrize(
    ("policy", "tool", "input"),
    [
        ({"permission": {"*": CI_MAY}}, "deploy", {}),
        ({"permission": {"de*": CI_MAY}}, "Deploy", {}),
        ({"permission": {"bash": {"git push *": CI_MAY}}}, "Bash", {"command": "git push"}),
        ({"permission": {"bash": "allow", "run_shell_command": CI_MAY}}, "run_shell_command", {"command": "ls"}),
        ({"effects": {"publish": CI_MAY}}, "bash", {"command": "npm publish"}),
        ({"permission": {"*": "allow", "path": {"*.db": CI_MAY}}}, "bash", {"command": "cat a.db"}),
        ({"permission": {"*": "allow", "read": {"*.db": CI_MAY}}}, "viewer", {"path": "a.db"}),
        ({"permission": {"*": "allow", "webfetch": CI_MAY}}, "WebFetch", {"url": "https://example.com"}),
        ({"permission": {"mcp": {"db:*": CI_MAY}}}, "mcp__db__query", {}),
        ({"permission": {"mcp__db__query": CI_MAY}}, "mcp__db__query", {}),
    ],
)
def test_a_list_stands_wherever_an_action_does(world, policy, tool, input):
    assert world.check(policy, tool, input, agent="ci").action == "allow"
    assert world.check(policy, tool, input, agent="other").action == "deny"


def test_another_tools_condition_has_no_say(world):
    policy = {"permission": {"*": "allow", "refund": {"when": "input.amount > 100", "action": "deny"}}}
    assert world.run(policy, "cat README.md").action == "allow"
    assert world.check(policy, "lookup", {}).action == "allow"


def test_the_verdict_names_the_condition(world):
    verdict = world.check(REFUND, "refund", {"amount": 500})
    assert verdict.reason == "The tool 'refund' needs approval under the rule 'when (input.amount > 100)'."
    assert "could not be evaluated" in world.check(REFUND, "refund", {}).reason


def test_yolo_mode_lifts_only_what_could_be_evaluated(world):
    assert world.check(REFUND | {"yoloMode": True}, "refund", {"amount": 500}).action == "allow"
    assert world.check(REFUND | {"yoloMode": True}, "refund", {"amount": "500"}).action == "ask"


@pytest.mark.parametrize("tool", ["refund", "mcp__shop__refund"])
@pytest.mark.parametrize(
    ("rules", "is_hidden"),
    [(["allow", OVER_100 | {"action": "deny"}], False), (["deny", OVER_100], False), ([OVER_100, "deny"], True)],
)
def test_a_tool_is_hidden_only_if_no_input_could_pass(world, tool, rules, is_hidden):
    assert world.policy({"permission": {tool: rules}}).denies_outright(tool, project=str(world.cwd)) is is_hidden


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        ({"permission": {"t": [{"when": "input.a >", "action": "ask"}]}}, '"t" > "*" has the condition "input.a >"'),
        ({"permission": {"t": {"when": "inpt.a > 1", "action": "ask"}}}, "can name input, agent, tenant"),
        ({"effects": {"read": [{"when": "1 + 1", "action": "ask"}]}}, '"effects" > "read" has the condition "1 + 1"'),
        ({"agents": {"a": {"permission": {"t": [{"when": " ", "action": "allow"}]}}}}, '"agents" > "a" > "t"'),
        ({"permission": {"t": [{"when": "tenant == 1", "action": "ask"}]}}, "at character 8"),
        ({"permission": {"t": [{"when": "'\ud800' == agent", "action": "ask"}]}}, '"t"'),
        ({"permission": {"t": ["allow", {"wen": "true", "action": "ask"}]}}, 'item 2 > "wen" is not a known key. Did'),
        ({"permission": {"t": [{"when": "true"}]}}, '"action" is missing'),
        ({"permission": {"t": [{"when": None, "action": "allow"}]}}, '"when" is null'),
        ({"permission": {"t": [{"action": "allow", "always": True}]}}, "only an ask takes"),
        ({"permission": {"t": []}}, "at least 1 item"),
    ],
)
def test_a_mistake_is_found_when_the_policy_loads(policy, message):
    with pytest.raises(PolicyError) as raised:
        Policy.from_dict(policy)
    assert message in str(raised.value)


def test_without_the_extra_only_a_policy_with_conditions_fails():
    code = f"""
import sys
sys.modules["cel_expr_python"] = None
from permission_system import Policy
print(Policy.from_dict({SQL}).check("sql", {{}}).action)
Policy.from_dict({REFUND})
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stdout == "allow\n"
    assert "Install permission-system[conditions]" in done.stderr


@pytest.mark.parametrize(
    ("input", "action"),
    [
        ({"query": "DROP TABLE users"}, "deny"),
        ({"query": "  drop\n\ttable users"}, "deny"),
        ({"query": "select 1;DROP TABLE users"}, "deny"),
        ({"query": "DROP TABLE a; DELETE FROM b"}, "deny"),
        ({"query": "-- tidy up\nDROP/**/TABLE users"}, "deny"),
        ({"batch": [{"text": "DROP TABLE users"}], "limit": 5}, "deny"),
        ({"query": "delete from users"}, "ask"),
        ({"query": "select drop_date from users"}, "allow"),
        ({}, "allow"),
    ],
)
@pytest.mark.parametrize("tool", ["sql", "mcp__db__query"])
def test_an_ask_or_deny_pattern_matches_text_arguments(world, tool, input, action):
    assert world.check({"permission": {tool: SQL["permission"]["sql"]}}, tool, input).action == action


def test_neither_an_allow_pattern_nor_an_mcp_pattern_matches_arguments(world):
    assert world.check({"permission": {"sql": {"SELECT *": "allow"}}}, "sql", {"q": "SELECT 1"}).action == "ask"
    policy = {"permission": {"mcp": {"*": "allow", "drop*": "deny"}}}
    assert world.check(policy, "mcp__db__query", {"q": "drop it"}).action == "allow"


TIERS = ["ask", OVER_100, {"when": "input.amount > 10 * 1000", "action": "ask"}]
DELETES = {"*": "ask", "DELETE *": "ask"}


@pytest.mark.parametrize(
    ("rules", "granted", "later", "is_covered"),
    [
        (TIERS, {"amount": 200}, {"amount": 300}, True),
        (TIERS, {"amount": 200}, {"amount": 50}, False),
        (TIERS, {"amount": 200}, {"amount": 20_000}, False),
        (TIERS, {"amount": 50}, {"amount": 200}, False),
        (TIERS, {"amount": 20_000}, {"amount": "20000"}, False),
        (TIERS, {"amount": "200"}, {"amount": "200"}, False),
        (DELETES, {"q": "DELETE FROM a"}, {"q": "DELETE FROM a"}, True),
        (DELETES, {"q": "DELETE FROM a"}, {"q": "DELETE FROM a; DELETE FROM b"}, False),
        (DELETES, {"q": "DELETE FROM a"}, {"q": "DELETE FROM a", "db": "prod"}, False),
        (DELETES, {"q": "DELETE FROM a"}, {"q": "UPDATE a SET b = 1"}, False),
        (DELETES, {"q": "UPDATE a SET b = 1"}, {"q": "DELETE FROM a"}, False),
    ],
)
def test_a_grant_is_no_wider_than_the_rule_that_asked(world, rules, granted, later, is_covered):
    policy, checkout = {"permission": {"t": rules}}, str(world.cwd)
    terms = chosen(asked(world.check(policy, "t", granted)), checkout)
    [ask] = asked(world.check(policy, "t", later))
    assert any(covers(each, ask, checkout) for each in terms) is is_covered


@pytest.mark.parametrize(
    ("permission", "problem"),
    [
        (REFUND["permission"], None),
        (SQL["permission"], None),
        ({"mcp": {"db:query": "ask", "My Server:*": "ask"}}, None),
        ({"refund": [OVER_100, "allow"]}, "never decides"),
        ({"sql": {"SELECT *": "allow"}}, "only an ask or deny pattern"),
        ({"mcp": {"db:query DROP *": "deny"}}, "names a server and a tool"),
        ({"mcp": {"db:query(DROP *)": "deny"}}, "names a server and a tool"),
        ({"mcp": {"db:query:DROP*": "deny"}}, "names a server and a tool"),
    ],
)
def test_lint(world, permission, problem):
    problems = lint(world.policy({"permission": permission}).stack(str(world.cwd)).layers, str(world.cwd))
    assert [problem in each.message for each in problems] == ([True] if problem else [])


@pytest.mark.parametrize(
    ("added", "small", "large"), [("allow", "allow", "deny"), ("ask", "ask", "deny"), ("deny", "deny", "deny")]
)
def test_adding_a_rule_never_loosens_a_list(world, added, small, large):
    own = json.dumps({"permission": {"refund": ["allow", OVER_100 | {"action": "deny"}]}})
    policy = jsonc.loads(merge(own, {"permission": {"refund": added}}, []))
    assert world.check(policy, "refund", {"amount": 5}).action == small
    assert world.check(policy, "refund", {"amount": 500}).action == large


def test_check_takes_a_tenant_and_metadata(tmp_path):
    pytest.importorskip("cel_expr_python")
    file = tmp_path / "policy.json"
    file.write_text(json.dumps({"permission": {"t": {"when": "tenant == metadata.owner", "action": "allow"}}}))
    done = cli("check", "--policy", file, "--tool", "t", "--tenant", "acme", "--metadata", '{"owner": "acme"}')
    assert "is allowed by the rule 'when (tenant == metadata.owner)'" in done.stdout
