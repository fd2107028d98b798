"""What masking hides and what it leaves, by the spellings in `cases/`."""

import re
import shlex
from pathlib import Path

import pytest

from permission_system.events.masking import MaskedCall, mask, mask_json

SECRETS = ["hunter2", "Zq8xW9vK3mB7tR2p", "9f8e7d6c5b4a39281706f5e4"]


def cases(name):
    lines = (Path(__file__).parent / "cases" / f"{name}.txt").read_text().splitlines()[1:]
    return [line.replace("¶", "\n") for line in lines]


def as_command(text):
    return MaskedCall({"command": text}).input["command"]


def as_document(text):
    return MaskedCall({"content": text}).input["content"]


def words(text):
    return re.findall(r"\w\w+", re.sub(r"Bearer |sid=", "", text))


@pytest.mark.parametrize("template", cases("secrets_in_commands") + cases("secrets_in_quotes"))
def test_a_command_loses_its_secret_and_nothing_else(template):
    for secret in SECRETS:
        assert words(as_command(template.replace("§", secret))) == words(template)


@pytest.mark.parametrize("template", cases("secrets_in_commands"))
def test_a_secret_is_hidden_whole_however_it_is_quoted(template):
    for quoted in ["'Qa1 ;Qb&Qc'", '"Qa1|Qb \\"Qc"', "Qa1\\ Qb\\;Qc", "Qa1'Qb Qc'\"Qd\"", "$'Qa1\\'Qb'"]:
        assert words(as_command(template.replace("§", quoted) + "; reboot")) == [*words(template), "reboot"]


@pytest.mark.parametrize("template", [each for each in cases("secrets_in_commands") if not re.search("[|<]", each)])
def test_an_argument_list_loses_its_secret_and_nothing_else(template):
    arguments = [each.replace("§", "Qa1 ;Qb") for each in shlex.split(template.replace("\\\n", ""))]
    assert words(" ".join(mask_json({"command": ["env", *arguments]})["command"][1:])) == words(template)


@pytest.mark.parametrize("template", cases("secrets_in_documents") + cases("secrets_in_commands"))
def test_a_document_loses_its_secret_and_nothing_else(template):
    for secret in SECRETS:
        assert words(as_document(template.replace("§", secret))) == words(template)


@pytest.mark.parametrize("template", cases("generated_secrets"))
def test_a_generated_value_is_hidden_where_a_word_would_stay(template):
    assert words(as_document(template.replace("§", SECRETS[1]))) == words(template)


@pytest.mark.parametrize("text", cases("ordinary"))
def test_ordinary_text_stays_in_a_document(text):
    assert as_document(text) == text


@pytest.mark.parametrize("text", cases("ordinary")[:27])
def test_an_ordinary_command_stays(text):
    assert as_command(text) == text


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("password: correct horse battery\nport: 1", "password: ***\nport: 1"),
        ("password = a;b&c d\r\nport = 1", "password = ***\r\nport = 1"),
        ("DB_PASSWORD=a&b(c);d\nPORT=1", "DB_PASSWORD=***\nPORT=1"),
        ("POSTGRES_PASSWORD: postgres", "POSTGRES_PASSWORD: ***"),
        ("Server=a;Password=x y&z;Pooling=no", "Server=a;Password=***;Pooling=no"),
        ("Cookie: a=1; b=2\nHost: h", "Cookie: ***\nHost: h"),
        ("TOKEN=abc; make install", "TOKEN=***; make install"),
        ("https://Zq8xW9vK3mB7tR2pQ@git.example/a", "https://***@git.example/a"),
        ("postgres://ann:a/b#c@db/shop", "postgres://ann:***@db/shop"),
        ('"-----BEGIN PRIVATE KEY-----\\nMIIE\\nAb+/\\n-----END', '"-----BEGIN PRIVATE KEY-----***-----END'),
    ],
)
def test_a_value_in_a_document_ends_where_its_format_says(text, masked):
    assert as_document(text) == masked


@pytest.mark.parametrize(
    "prefix", ["pst_", "sk-proj-", "sk_live_", "whsec_", "glpat-", "xoxb-", "AIza", "hf_", "gsk_", "dop_v1_", "hvs."]
)
def test_a_token_is_known_by_its_prefix(prefix):
    assert mask(f"use {prefix}{'aB3' * 12} here") == "use *** here"


@pytest.mark.parametrize(
    ("command", "masked"),
    [
        ("echo cookie: a=1; git push", "echo cookie: ***; git push"),
        ("TOKEN=abc;reboot", "TOKEN=***;reboot"),
        ("TOKEN= reboot", None),
        ("alias pwd='reboot now' token=reboot", None),
        ("git config credential.helper '!reboot'", None),
        ("env TOKEN= reboot", None),
        ("ssh host TOKEN= reboot", None),
        ("sudo -p --token reboot", None),
        ("sshpass -psecret reboot", "sshpass -p*** reboot"),
        ("eval TOKEN='abc reboot'", "eval TOKEN='*** reboot'"),
        ("a --token\nreboot", None),
        ("TOKEN=ab$(reboot)cd ls", "TOKEN=***$(reboot)*** ls"),
        ('TOKEN="ab`reboot`cd" ls', 'TOKEN="***`reboot`***" ls'),
        ('TOKEN="ab${X:-$(reboot)}" ls', 'TOKEN="***$(reboot)***" ls'),
        ("TOKEN=ab<(reboot) ls", "TOKEN=***<(reboot) ls"),
        ('TOKEN="ab$(case a in a) reboot;; esac)"', 'TOKEN="***$(case a in a) reboot;; esac)"'),
        ("echo `TOKEN=ab\\`reboot\\``", "echo `TOKEN=***\\`reboot\\``"),
        ("TOKEN='ab$(cd)' ls", "TOKEN=*** ls"),
        ("TOKEN='ab\\'; reboot; echo 'c'", "TOKEN=***; reboot; echo 'c'"),
        ("ls # it's\nTOKEN=abc; reboot # isn't", "ls # it's\nTOKEN=***; reboot # isn't"),
        ('echo "token=" ; reboot ; echo "a"', None),
        ("sh -c 'TOKEN=abc;reboot'", "sh -c 'TOKEN=***;reboot'"),
        ("eval TOKEN='abc;reboot'", "eval TOKEN='***;reboot'"),
        ("echo 'TOKEN=abc;reboot' | sh", "echo 'TOKEN=***;reboot' | sh"),
        ("hyperfine 'TOKEN=abc reboot'", "hyperfine 'TOKEN=*** reboot'"),
        ("cat <<E\npassword: ab$(reboot)\nE", "cat <<E\npassword: ***$(reboot)\nE"),
        ("echo $((1<<2))\nTOKEN=abc;reboot\n2", "echo $((1<<2))\nTOKEN=***;reboot\n2"),
        ("echo http://a:b;reboot;@c", "echo http://a:***;reboot;@c"),
        ("echo -----BEGIN PRIVATE KEY-----\nreboot\n-----END", None),
        ("/tmp/token=a/../../sbin/reboot", "/tmp/token=***/reboot"),
    ],
)
def test_every_command_stays(command, masked):
    assert as_command(command) == (masked or command)


@pytest.mark.parametrize(
    ("data", "masked"),
    [
        ({"headers": [["Authorization", "abc"]]}, {"headers": [["Authorization", "***"]]}),
        ({"name": "DB_PASSWORD", "value": "abc"}, {"name": "DB_PASSWORD", "value": "***"}),
        ({"credentials": {"a": "b"}, "password": 1234}, {"credentials": "***", "password": "***"}),
        ({"kind": "Secret", "data": {"url": "YWJj"}}, {"kind": "Secret", "data": "***"}),
        ({"command": ["sh", "-c", "TOKEN=abc;reboot"]}, {"command": ["sh", "-c", "TOKEN=***;reboot"]}),
        ({"commands": ["TOKEN=abc reboot", "mysql -pabc"]}, {"commands": ["TOKEN=*** reboot", "mysql -p***"]}),
        ({"key": "PROJ-1234", "max_tokens": 5, "columns": ["password", "email"], "page_token": "aB3dE5"}, None),
    ],
)
def test_data_is_masked_by_its_structure(data, masked):
    assert mask_json(data) == (masked or data)
