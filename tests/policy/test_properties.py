"""Whatever surrounds a denied command, it is not allowed; whatever the text, there is a verdict."""

import json
import shlex
import shutil
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from permission_system.policy import Policy
from permission_system.policy.wildcards import Index, Wildcard
from support.policies import allowing_all

SYNTAX = [
    "ls; @",
    "ls &&\n@",
    "ls || # it's fine\n@",
    "ls | { @\n}",
    "( @\n) 2>&1",
    "{ @\n} >log &\nwait",
    "if @\nthen ls; fi",
    "if ls; then ls; elif ls; then ls; else @\nfi",
    "while ls; do @\ndone <list",
    "for a in $( @\n); do ls; done",
    "for ((;;)); do @\ndone",
    "case a in b) ls;; (a|c) @\n;; esac",
    "f() { @\n}",
    "time { @\n}",
    'echo "a $( @\n) b"',
    "cat <( @\n)",
    "A=$( @\n) ls",
    "a=(1 $( @\n))",
    'ls > "$( @\n)"',
    "echo ${a:-$( @\n)}",
    'echo "${a#$( @\n)}"',
    "echo $((1 + $( @\n)))",
    "[[ -n $( @\n) ]]",
    "cat <<END%\n  $( @\n)\nEND%",
    "cat <<'END%' 2>&1 | tail\n'\nEND%\n@",
]
QUOTED = [
    "sh -c @",
    "eval @",
    "bash <<< @",
    "trap @ EXIT",
    "sudo -u root env A=1 timeout 5 bash -lc @",
    "find . -exec sh -c @ \\;",
    "ls | xargs -n1 sh -c @",
    "uv run sh -c @",
    "watch @",
]
SPELLINGS = ["rm -rf x", "/bin/rm -fr x", "\\rm x -r 2>&1 -f", "A=1 'r'm -R --force x", "nice command rm -rf x"]
WORDS = """$( ${ $(( )) <<E <<< [[ ]] if then fi for do done case in esac ;; function time .. -c -S -exec -i
cd sh env xargs find sed git -C eval export a=( cat cp rm sudo uv run popd local tar parallel fd"""
FRAGMENTS = [
    *"'\"`\\\n\t ;&|()<>{}[]$#!*?=~/-.,@:\0é\ud800",
    *WORDS.split(),
]


def wrap(command, wrappers):
    for depth, wrapper in enumerate(wrappers):
        inner = shlex.quote(command) if wrapper in QUOTED else command
        command = wrapper.replace("%", str(depth)).replace("@", inner)
    return command


@pytest.fixture(scope="module")
def judge(tmp_path_factory):
    policy = Policy.from_dict(allowing_all(bash={"rm -rf *": "deny", "git push *": "ask"}, path={"*.env": "deny"}))
    folder = tmp_path_factory.mktemp("project")
    return lambda command: policy.check("bash", {"command": command}, cwd=folder)


@settings(max_examples=400)
@given(st.sampled_from(SPELLINGS), st.lists(st.sampled_from(SYNTAX + QUOTED), max_size=6))
def test_a_denied_command_stays_denied_in_any_construct(judge, command, wrappers):
    assert judge(wrap(command, wrappers)).deciding.pattern == "rm -rf *"


@settings(max_examples=300)
@given(st.lists(st.sampled_from(SYNTAX + [each for each in QUOTED if "<<<" not in each]), max_size=6))
def test_a_harmless_command_stays_allowed_in_any_construct(judge, wrappers):
    assert judge(wrap("echo 'rm -rf x'", wrappers)).action == "allow"


@settings(max_examples=1000)
@given(st.lists(st.sampled_from(FRAGMENTS), max_size=25), st.sampled_from(["", " "]))
def test_any_text_gets_a_verdict_and_cannot_hide_what_came_before(judge, fragments, gap):
    verdict = judge("rm -rf x\n" + gap.join(fragments))
    assert verdict.action == "deny"
    assert verdict.reason


@pytest.mark.skipif(not shutil.which("shfmt"), reason="needs shfmt")
@given(st.lists(st.sampled_from(SYNTAX), max_size=4))
def test_every_program_that_shfmt_finds_is_judged(judge, wrappers):
    command = wrap("make all", wrappers)
    tree = subprocess.run(["shfmt", "--to-json"], input=command, capture_output=True, text=True, check=True).stdout
    calls = []
    json.loads(tree, object_hook=lambda node: calls.append(node) or node)
    programs = {
        node["Args"][0]["Parts"][0]["Value"] for node in calls if node.get("Type") == "CallExpr" and "Args" in node
    }
    assert {finding.value.split()[0] for finding in judge(command).findings} >= programs - {"wait"}


@given(st.lists(st.text("ab/ *?[", max_size=5), max_size=12), st.text("ab/ [", max_size=6), st.sampled_from(" /"))
def test_the_index_finds_the_last_match(patterns, value, separator):
    def matches(pattern, text):
        if pattern.startswith("*"):
            return any(matches(pattern[1:], text[at:]) for at in range(len(text) + 1))
        if pattern.rstrip("*") == separator != pattern and not text:
            return True
        if not pattern or not text:
            return pattern == text
        return pattern[0] in ("?", text[0]) and matches(pattern[1:], text[1:])

    expected = max((at for at, pattern in enumerate(patterns) if matches(pattern, value)), default=-1)
    assert Index((at, Wildcard(pattern, separator)) for at, pattern in enumerate(patterns)).last(value) == expected


def test_a_pattern_of_many_stars_does_not_backtrack():
    assert not Wildcard("*a" * 30 + "?b").matches("a" * 200_000 + "b!")


@pytest.mark.parametrize(("opener", "closer"), [("$( ", ")"), ("( ", " )"), ("if ls; then ", "; fi"), ("nice ", "")])
def test_nesting_is_followed_up_to_its_limit(judge, opener, closer):
    assert judge(opener * 99 + "rm -rf x" + closer * 99).deciding.pattern == "rm -rf *"
    verdict = judge(opener * 101 + "ls" + closer * 101)
    assert verdict.action == "deny"
    assert "limit of 100" in verdict.reason


@pytest.mark.parametrize(
    ("command", "limit"),
    [
        ("echo " + "é" * 600_000, "1 MiB"),
        ("echo " + "{a,b}" * 40, "4096 words"),
        ("a=xx;" + "a=$a$a;" * 60, "200,000 steps"),
        ("f0() { ls; };" + "".join(f"f{n + 1}() {{ f{n}; f{n}; }};" for n in range(30)), "200,000 steps"),
    ],
    ids=["size", "braces", "expansion", "work"],
)
def test_a_command_past_a_limit_is_denied_with_the_limit_named(judge, command, limit):
    verdict = judge(command)
    assert verdict.action == "deny"
    assert limit in verdict.reason


def test_a_long_command_within_the_limits_is_read_to_its_end(judge):
    heredoc = "cat > a.txt <<'EOF'\n" + "some text\n" * 90_000 + "EOF\n"
    assert judge(heredoc + "ls && " * 2000 + "git push").deciding.pattern == "git push *"
