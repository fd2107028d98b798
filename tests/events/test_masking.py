from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from permission_system.events.masking import is_secret_name, mask, mask_json
from permission_system.text import one_line, visible


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("API_KEY=hunter2 make", "API_KEY=*** make"),
        ("export DB_PASSWORD='two words'; ls", "export DB_PASSWORD=***; ls"),
        ('PGPASSWORD="a \\" b" psql', "PGPASSWORD=*** psql"),
        ("TOKEN=ab'cd'ef ls", "TOKEN=*** ls"),
        ("TOKEN=a\\ b ls", "TOKEN=*** ls"),
        ("SECRET='never closed", "SECRET=***"),
        ("AWS_SECRET_ACCESS_KEY=a/b+c aws s3 ls", "AWS_SECRET_ACCESS_KEY=*** aws s3 ls"),
        ("aws configure set aws_secret_access_key abc", "aws configure set aws_secret_access_key ***"),
        ("tool --password hunter2 --token=abc -v", "tool --password *** --token=*** -v"),
        ("curl -H 'Authorization: Bearer abc.def' x", "curl -H 'Authorization: Bearer ***' x"),
        ('curl -H "X-Api-Key:abc" -H "Cookie: a=1; b=2" x', 'curl -H "X-Api-Key:***" -H "Cookie: ***" x'),
        ("curl -u ann:hunter2 x", "curl -u ann:*** x"),
        ("git clone https://ann:p@ss@example.com/r", "git clone https://ann:***@example.com/r"),
        ("redis-cli -u redis://:hunter2@db", "redis-cli -u redis://:***@db"),
        ("curl 'https://x/?a=1&key=abc&b=2'", "curl 'https://x/?a=1&key=***&b=2'"),
        ('{"password": "hunter2", "n": 1}', '{"password": ***, "n": 1}'),
        ('curl -d "{\\"token\\":\\"abc\\"}"', 'curl -d "{\\"token\\":***}"'),
        ("clientSecret = 'abc'", "clientSecret = ***"),
        ("mysql -u root -phunter2 db", "mysql -u root -p*** db"),
        ("docker login -u ann -p hunter2", "docker login -u ann -p ***"),
        ("echo ghp_" + "a1" * 18, "echo ***"),
        ("echo sk-ant-" + "a1" * 18, "echo ***"),
        ("echo AKIA" + "A1" * 8, "echo ***"),
        ("echo eyJhbGciOiJI.eyJzdWIiOiIx.c2ln", "echo ***"),
        ("-----BEGIN RSA PRIVATE KEY-----\nabc\n-----END", "-----BEGIN RSA PRIVATE KEY-----***-----END"),
    ],
)
def test_secrets_are_masked(text, masked):
    assert mask(text) == masked


@pytest.mark.parametrize(
    "text",
    [
        "git status",
        "sort --key=2 a",
        "run --max_tokens=100 --author=ann",
        "pytest tests/test_token.py::test_secret",
        "TOKEN=$(rm -rf x) make",
        'TOKEN="$GITHUB_TOKEN" make',
        "tool --token-file=.token --password-stdin",
        "docker run -u 1000:1000 app",
        "curl http://localhost:8080/a@b",
        "git checkout task-management-and-planning",
    ],
)
def test_ordinary_text_is_left_alone(text):
    assert mask(text) == text


def test_structured_input_is_masked_by_name_and_by_content():
    data = {"apiKey": "a", "headers": {"Authorization": "b"}, "argv": ["--token", "c", "X_TOKEN=d"], "at": Path("p")}
    assert mask_json(data) == {
        "apiKey": "***",
        "headers": {"Authorization": "***"},
        "argv": ["--token", "***", "X_TOKEN=***"],
        "at": "p",
    }


@given(st.sampled_from(["API_TOKEN={}", "--password {}", "https://u:{}@h", "'Authorization: Basic {}'"]), st.data())
def test_a_secret_never_survives_in_a_command(template, data):
    secret = data.draw(st.from_regex(r"Z[A-Za-z0-9_+]{7,30}", fullmatch=True))
    words = st.lists(st.sampled_from(["curl", "-v", "&&", "'a b'", "x=1", "|"]), max_size=4)
    assert secret not in mask(" ".join([*data.draw(words), template.format(secret), *data.draw(words)]))


@pytest.mark.parametrize(
    "unit", ["token", "token='", 'token="\\', "://a:", "eyJaaaaaaaaa", "mysql ", " -u a", "--token"]
)
def test_repetitive_text_is_masked_to_its_end(unit):
    assert "hunter2" not in mask(unit * 20_000 + "'\"\n\n; API_KEY=hunter2")


@pytest.mark.parametrize("unit", ["token:", "password,", "secrets: {", "kind: Secret\n", "login(", "password = <<A\n"])
def test_a_repetitive_document_is_masked_to_its_end(unit):
    assert "hunter2" not in mask_json({"content": unit * 20_000 + "\n\nAPI_KEY=hunter2"})["content"]


def test_control_and_bidirectional_characters_are_spelt_out():
    assert visible("a\x1b[2K\r\u202eé\n") == "a\\x1b[2K\\r\\u202eé\n"
    assert one_line("a\nb") == "a\\nb"


@pytest.mark.parametrize(
    "name", ["STRIPE_SECRET_KEY", "PGPASSWORD", "GH_TOKEN", "MYSQL_PWD", "OPENAI_KEY", "TOKEN_GITHUB", "apiKey"]
)
def test_a_name_says_that_it_holds_a_secret(name):
    assert is_secret_name(name)


@pytest.mark.parametrize(
    "name",
    ["PATH", "HOME", "PWD", "OLDPWD", "SSH_AUTH_SOCK", "KEYMAP", "MAX_TOKENS", "TOKEN_FILE", "PUBLIC_KEY", "key"],
)
def test_an_ordinary_name_does_not(name):
    assert not is_secret_name(name)
