import random
import re

import pytest

from permission_system.policy.effects import SEVERITY
from permission_system.policy.effects.entries import BUILT_IN, TEXT_OPTIONS
from permission_system.policy.grants import Asked, Terms, covers
from permission_system.policy.offers import asked, chosen
from permission_system.policy.shell.usage import invocation_of

POLICY = {
    "permission": {"read": "allow", "bash": {"git push *": "ask", "git push --force *": "ask"}, "path": {"*.db": "ask"}}
}


def asks(world, command, policy=POLICY):
    """As a parent would receive them."""
    return [Asked.model_validate(each.to_wire()) for each in asked(world.run(policy, command))]


def covered(world, given, later):
    return all(any(covers(terms, ask, str(world.cwd)) for terms in given) for ask in later)


def lifts(world, granted, later, pattern=None, *, policy=POLICY, broad=False):
    grants, later = asks(world, granted, policy), asks(world, later, policy)
    assert later
    return covered(world, chosen(grants, str(world.cwd), pattern and [pattern] * len(grants), broad=broad), later)


@pytest.mark.parametrize(
    ("command", "offers"),
    [
        ("git push origin main", ["git push *"]),
        ("git -C src --no-pager commit -m x", ["git commit *"]),
        ("npm run build -- --watch", ["npm run build *"]),
        ("docker compose up -d", ["docker compose up *"]),
        ("pytest -q tests", ["pytest *"]),
        ("make check && timeout 5 novel deploy x", ["make check *", "novel deploy *"]),
        ("novel --flag deploy", ["novel --flag deploy"]),
        ("python3 x.py", ["python3 x.py"]),
        ("git reset --hard", ["git reset --hard"]),
        ("deno run a.ts", ["deno run a.ts"]),
        ("gh repo delete a/b; docker rm web", ["gh repo delete a/b", "docker rm web"]),
        ("sudo ls", ["sudo ls", "ls *"]),
        ("rm *.o", ["rm [*].o"]),
        ("cat ~/notes/todo.md", ["cat *", "{home}/notes/*"]),
        ("cat ~/a.txt a.db", ["cat *", "{home}/a.txt", "{cwd}/a.db"]),
        ("curl -H 'Authorization: Bearer abcdef0123456789abcdef' x", [None]),
        ("uv run --frozen pytest -q", ["uv run --frozen pytest *"]),
        ("uv run python -m pytest -q", ["uv run python -m pytest *"]),
        ("uv run python x.py", ["uv run python x.py"]),
        ("pnpm --filter ui test --watch", ["pnpm --filter ui test *"]),
        ('git commit -m "$(date)"', ["date *", "git commit *"]),
        ("npm publish --tag $TAG", ["npm publish *"]),
        ("psql $URL <<< 'select 1'", ["psql $URL <<< 'select 1'"]),
        ("ssh host pytest -q", ["ssh host pytest -q"]),
        ("git push origin +main", ["git push origin +main"]),
        ("python3 - <<< 'print(1)'", ["python3 - <<< 'print(1)'"]),
        ("API_TOKEN=abcdef123456; novel abcdef123456", [None]),
        ("python3 - <<< 'password = \"hunter2hunter2\"'", [None]),
        ("touch .claude/settings.json", ["touch *", None]),
    ],
)
def test_the_offer_is_narrow(world, command, offers):
    assert [each.grant_pattern for each in asks(world, command)] == world.fill(offers)


@pytest.mark.parametrize(
    ("granted", "later", "expected"),
    [
        ("git push", "git -C src push origin", True),
        ("git push", "git push -f", False),
        ("git push --force", "git push origin", False),
        ("git commit", "/tmp/git commit", False),
        ("rm *.o", "rm *.o", True),
        ("rm *.o", "rm -rf src a.o", False),
        ("rm *", "rm a", False),
        ("rm a?", "rm ab", False),
        ("cat ~/notes/todo.md", "cat ~/notes/old/a.md", True),
        ("cat ~/notes/todo.md", "cat ~/notes/../.ssh/id_ed25519", False),
        ("cat ~/notes/todo.md; touch a", "touch ~/notes/todo.md", False),
        ("cat a | sh", "cat a | sh", True),
        ("cat a | sh", "cat b | sh", False),
        ("git checkout -b topic", "git checkout -b other", True),
        ("git checkout -b topic", "git checkout -- .", False),
        ("git reset --hard", "git reset --hard", True),
        ("git reset --hard", "git -C src reset --hard", False),
        ("git reset --hard", "cd src && git reset --hard", False),
        ("rm -rf a b", "rm -rf 'a b'", False),
        ("rm -rf 'a b'", "rm -rf 'a b'", True),
        ("rm -rf '*'", "rm -rf *", False),
        ("rm -rf build", "rm -rf build; cd ~; rm -rf build", False),
        ("python3 - <<< 1", "python3 - <<< 1", True),
        ("python3 - <<< 1", "python3 - <<< 2", False),
        ("find . -name a | xargs rm -r", "find . -name a | xargs rm -r", True),
        ("find . -name a | xargs rm -r", "find . -name b | xargs rm -r", False),
        ("echo a > src/a", "echo b > src/b", True),
        ("echo a > a", "echo a > .envrc", False),
        ("echo a > .envrc", "echo a > .git/hooks/pre-push", False),
        ("echo a > ../a", "echo a > .git/hooks/pre-push", False),
        ("git $A", "A=$(cat a); git $A", False),
    ],
)
def test_a_grant_covers_what_was_offered_and_no_more(world, granted, later, expected):
    assert lifts(world, granted, later) is expected


def test_a_widened_grant_lifts_neither_a_more_specific_rule_nor_what_is_built_in(world):
    assert lifts(world, "git commit", "git fetch", "git *")
    for later in ("git push", "tmux send-keys y", "$CMD"):
        assert not lifts(world, "git commit", later, "*")


def test_a_grant_for_a_folder_does_not_cover_destroying_what_is_in_it(world):
    policy = {"permission": {"bash": "allow"}}
    assert lifts(world, "rm -r ~/notes/old", "rm -r ~/notes/old", policy=policy)
    assert not lifts(world, "touch ~/notes/a; mv ~/notes/a ~/notes/b", "rm -r ~/notes/old", policy=policy)
    assert not lifts(world, "rm -r ~/notes", "shred ~/notes", policy=policy)


@pytest.mark.parametrize(
    ("granted", "later", "expected"),
    [
        ("mkdir a", "git add -A && echo a > src/b", True),
        ("mkdir a", "touch ~/notes/a", False),
        ("mkdir a", "touch a.db", False),
        ("mkdir a", "echo a > .envrc", False),
        ("mkdir a", "pytest", False),
        ("pytest", "uv run mypy .", True),
        ("pytest", "mkdir a", False),
        ("pytest", "python x.py", False),
        ("python x.py", "python3 - <<< 'password = \"hunter2hunter2\"'", True),
        ("python x.py", "pytest", True),
        ("python x.py", "pip install a", False),
        ("python x.py", "cat a | sh", False),
        ("git push", "git push origin", True),
        ("cat a | sh", "python x.py", False),
        ("git push", "npm publish", False),
        ("novel build", "other build", False),
    ],
)
def test_a_broad_grant_covers_what_its_words_say(world, granted, later, expected):
    policy = {"permission": {"bash": {"cat *": "allow", "echo *": "allow"}, "path": {"*.db": "ask"}}}
    assert lifts(world, granted, later, policy=policy, broad=True) is expected


def test_a_broad_grant_lifts_a_named_rule_only_if_that_rule_prompted(world):
    policy = {"permission": {"bash": {"mypy *": "ask"}}}
    assert not lifts(world, "pytest", "mypy .", policy=policy, broad=True)
    assert lifts(world, "mypy src", "mypy . && pytest", policy=policy, broad=True)


def test_a_subagent_cannot_word_the_broad_offer():
    sent = {"surface": "bash", "value": "x", "effect": "run", "broad": True, "broadOffer": "read one file"}
    assert Asked.model_validate(sent).broad_offer.startswith("run any code")


@pytest.mark.parametrize(
    ("pattern", "later", "expected"),
    [
        ("git checkout *", "git checkout -b a", True),
        ("git checkout *", "git checkout -- .", False),
        ("*", "git reset --hard", False),
        ("git reset --hard", "git reset --hard", True),
        ("python3 -", "python3 - <<< 1", False),
    ],
)
def test_a_grant_with_no_recorded_effect_covers_destroy_only_as_the_exact_command(world, pattern, later, expected):
    assert covered(world, [Terms(surface="bash", pattern=pattern, rule="*")], asks(world, later)) is expected


def test_an_ask_that_names_no_effect_may_still_destroy(world):
    sent = Asked(surface="bash", value="git reset --hard", grant_pattern="git reset *")
    assert not covered(world, [Terms(surface="bash", pattern="git reset *")], [sent])


def variants(chance, name):
    """Lines that start alike, and differ in the catalogue's own options, in operands and in what feeds them."""
    program, *subcommands = name.replace("*", "x").split()
    usage = invocation_of([program, *subcommands], {}.get).usage
    options = sorted({each.spellings[0] for each in usage.options.values()} - TEXT_OPTIONS.keys())
    operands = [".", "src", "a", "build", "~/notes", "+main", "--", "delete", "test", "'a b'", "*", "$X", ".git/config"]
    runner = chance.choice(["", "", "", "uv run ", "npx ", "sudo "])
    shapes = ["{}"] * 6 + ["cd src && {}", "find . | xargs {}", "{} <<< 'drop table a'", "{} > out"]
    for _ in range(7):
        words = [chance.choice(chance.choice([options or operands, operands])) for _ in range(chance.randrange(4))]
        yield chance.choice(shapes).format(runner + " ".join([program, *subcommands, *words]))


@pytest.mark.parametrize("broad", [False, True])
def test_no_offered_grant_covers_a_call_with_a_worse_effect(world, broad):
    chance, policy, lifted = random.Random(10), world.policy({"permission": {"*": "ask"}}), 0
    entries = {name: entry for program in BUILT_IN.values() for name, entry in program.entries.items()}
    varying = sorted(name for name, entry in entries.items() if len(set(re.findall(r"@(\w+)", entry))) > 1)
    for name in chance.choices(varying, k=250) + chance.sample(sorted(entries), 100):
        verdicts = [policy.check("bash", {"command": line}, cwd=world.cwd) for line in variants(chance, name)]
        calls = [(verdict, asked(verdict)) for verdict in verdicts if verdict.action == "ask"]
        for first, offers in calls:
            given = chosen(offers, str(world.cwd), broad=broad)
            assert covered(world, given, [ask for ask in offers if ask.grant_pattern]), first.value
            for later, asking in calls:
                if later.value != first.value and covered(world, given, asking):
                    lifted += 1
                    assert SEVERITY[later.effect] <= SEVERITY[first.effect], (first.value, later.value)
                    destroying = {ask.value for ask in asking if ask.effect == "destroy"}
                    assert destroying <= {ask.value for ask in offers}, (first.value, later.value)
    assert lifted > 500


def test_a_long_line_is_not_repeated_for_each_of_its_commands(world):
    found = asks(world, "; ".join(f"rm -r 'a {number}'" for number in range(300)))
    assert {(ask.line, ask.grant_pattern) for ask in found} == {(None, None)}
