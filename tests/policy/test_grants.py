import pytest

from permission_system.policy.grants import Asked, covers
from permission_system.policy.offers import asked, chosen

POLICY = {
    "permission": {"read": "allow", "bash": {"git push *": "ask", "git push --force *": "ask"}, "path": {"*.db": "ask"}}
}


def asks(world, command, policy=POLICY):
    """As a parent would receive them."""
    return [Asked.model_validate(each.to_wire()) for each in asked(world.run(policy, command))]


def lifts(world, granted, later, pattern=None):
    grants = asks(world, granted)
    given = chosen(grants, str(world.cwd), pattern and [pattern] * len(grants))
    return all(any(covers(terms, ask, str(world.cwd)) for terms in given) for ask in asks(world, later))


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
        ("git push --force", "git push origin", True),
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
        ("git $A", "A=$(cat a); git $A", False),
    ],
)
def test_a_grant_covers_what_was_offered_and_no_more(world, granted, later, expected):
    assert lifts(world, granted, later) is expected


def test_a_widened_grant_lifts_neither_a_more_specific_rule_nor_what_is_built_in(world):
    assert lifts(world, "git commit", "git fetch", "git *")
    for later in ("git push", "tmux send-keys y", "$CMD"):
        assert not lifts(world, "git commit", later, "*")
