"""The commands of the "Write a policy" section that start, try and trust a policy file."""

import json
import os
import shlex
import sys
from pathlib import Path
from string import Template
from typing import TYPE_CHECKING, Any

import click

from permission_system import config
from permission_system.cli.common import COLOURS, LateChoice, names_of, open_ledger, say
from permission_system.policy import Finding, Policy, Verdict, find_project
from permission_system.policy.effects import in_plain_words
from permission_system.policy.files import PROJECT_FILE, ProjectPolicy, trust_record
from permission_system.policy.presets import PRESETS
from permission_system.policy.verdict import BY_EFFECT, SEARCH, UNKNOWN_CODE
from permission_system.text import one_line

if TYPE_CHECKING:
    from permission_system.inbox.grant_model import Grant

_USER_HEADING = "Your rules. They follow the preset's, and the last one that matches wins."
_PROJECT_HEADING = (
    "This project's rules, which follow the user's own. Until `permission-system trust`, they can only tighten."
)
_POLICY = Template("""\
// $heading
// Try a command with `permission-system check 'git push'`; find mistakes with `permission-system lint`.
{
$extends  "effects": {
    // "check": "allow",
    // "publish": "ask"
  },
  "permission": {
    "bash": {
      // "make docs": "allow",
      // "make deploy *": "deny"
    }
  }
}
""")
EXIT_CODES = {"allow": 0, "ask": 3, "deny": 4}
_DEFERRED = "The policy has no opinion (defer): a host with rules of its own decides, and anywhere else it asks."
_VALUE_WIDTH = 100


@click.command()
@click.option(
    "--preset",
    type=LateChoice(lambda: names_of(PRESETS)),
    help="The preset to extend. Default: starter for your own policy, and none for a project's.",
)
@click.option("--project", is_flag=True, help="Write this project's policy file instead of your own.")
def init_command(preset: str | None, project: bool) -> None:
    """Write a short policy file to start from.

    The file extends a preset, which is a ready-made set of rules, and has room for rules of your own. It never
    overwrites a file that exists.

    \b
    Examples:
      permission-system init
      permission-system init --preset develop
      permission-system init --project
    """
    from permission_forwarding.files import private_dir

    if project:
        path = Path(find_project("."), PROJECT_FILE)
        path.parent.mkdir(exist_ok=True)
    else:
        path = private_dir(config.config_dir()) / config.policy_file().name
        preset = preset or "starter"
    extends = f'  "extends": "{preset}",\n' if preset else ""
    create(path, _POLICY.substitute(heading=_PROJECT_HEADING if project else _USER_HEADING, extends=extends))
    if preset and (found := PRESETS.find(preset)) and found.description:
        click.echo(found.description)


def create(path: Path, text: str) -> None:
    """Write a new policy file, never over an old one."""
    if (renamed := path.with_suffix(".jsonc")).exists():
        path = renamed
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        advice = 'To use another preset, set "extends" in it. To start again, move it away.'
        raise click.ClickException(one_line(f"{path} already exists. {advice}")) from None
    say(f"Wrote {path}")


def _json_object(_context: click.Context, _parameter: click.Parameter, text: str | None) -> dict[str, Any] | None:
    try:
        value = None if text is None else json.loads(text)
    except ValueError as error:
        raise click.BadParameter(f"not valid JSON: {error}") from error
    if text is not None and not isinstance(value, dict):
        raise click.BadParameter("must be a JSON object")
    return value


@click.command()
@click.argument("words", nargs=-1, metavar="[COMMAND]")
@click.option(
    "--tool",
    default="bash",
    metavar="NAME",
    help="Check a call of this tool instead of bash. The argument is then the call's path or name.",
)
@click.option(
    "--input",
    "input",
    metavar="JSON",
    callback=_json_object,
    help="Give the call's whole input as a JSON object, instead of COMMAND.",
)
@click.option("--agent", metavar="NAME", help="Apply the rules for the agent with this name.")
@click.option("--tenant", metavar="NAME", help="Judge the call as if a session of this tenant made it.")
@click.option(
    "--metadata",
    metavar="JSON",
    callback=_json_object,
    help="A JSON object that the rules' conditions see as the session's metadata.",
)
@click.option(
    "--cwd",
    default=".",
    type=click.Path(exists=True, file_okay=False),
    help="Judge the call as if it ran in this folder.",
)
@click.option(
    "--policy",
    "file",
    metavar="FILE",
    envvar=config.POLICY_VARIABLE,
    help="Use only this policy file, instead of your own and the project's.",
)
@click.option("--json", "as_json", is_flag=True, help="Print the verdict as JSON.")
def check_command(
    words: tuple[str, ...],
    tool: str,
    input: dict[str, Any] | None,
    agent: str | None,
    tenant: str | None,
    metadata: dict[str, Any] | None,
    cwd: str,
    file: str | None,
    as_json: bool,
) -> None:
    """Show what the policy says about a call, without running it.

    COMMAND is a shell command. Put it in quotes, or give - to read it from standard input. The output has the verdict
    on the whole call, and then the rule that decides each part of it. The project's grants are taken into account.

    The exit status is 0 for allow, 3 for ask, 4 for deny, and 1 if the policy cannot be read.

    \b
    Examples:
      permission-system check 'git status && git push'
      permission-system check --tool read ~/notes.md
    """
    if bool(words) == (input is not None) and (words or tool == "bash"):
        raise click.UsageError("Give either a command, such as 'git push', or --input.")
    value = sys.stdin.read() if words == ("-",) else words[0] if len(words) == 1 else shlex.join(words)
    policy = Policy.load(file) if file else Policy.discover()
    project = find_project(cwd)
    if input is None:
        verdict = policy.lookup(tool, value, cwd=cwd, project=project, agent=agent, tenant=tenant, metadata=metadata)
    else:
        verdict = policy.check(tool, input, cwd=cwd, project=project, agent=agent, tenant=tenant, metadata=metadata)
    grants = _grants_for(verdict, project, tenant) if verdict.action == "ask" else {}
    verdict = _counting(verdict, grants)
    click.echo(json.dumps(_as_json(verdict, grants), indent=2) if as_json else _as_text(verdict, grants))
    stack = policy.stack(project)
    if stack.local and not stack.trusted:
        name = _short(stack.local.file or "")
        say(f"{name} is not trusted, so it can only tighten: see `permission-system trust`.", err=True)
    sys.exit(EXIT_CODES[verdict.action])


def _grants_for(verdict: Verdict, project: str, tenant: str | None) -> dict[Finding, "Grant"]:
    """The project's grant for each finding that asks and has one. A session's grants are that session's alone."""
    if not config.has_ledger():
        return {}
    from permission_hookspecs.tenants import full_id
    from permission_system.inbox.grantee import oldest_covering
    from permission_system.inbox.grants import Grants
    from permission_system.policy.offers import asked
    from permission_system.policy.repository import main_checkout

    projects = (main_checkout(project), project)
    with open_ledger(as_json=False) as ledger:
        asks = asked(verdict)
        grants = oldest_covering(Grants(ledger).in_force(full_id(tenant, ""), *projects), asks, project, projects)
    found = {(ask.surface, ask.value, ask.pattern): grant for ask, grant in zip(asks, grants, strict=True)}
    asking = (each for each in verdict.findings if each.action == "ask")
    return {each: grant for each in asking if (grant := found[each.surface, each.value, each.pattern])}


def _counting(verdict: Verdict, grants: dict[Finding, "Grant"]) -> Verdict:
    """The verdict once the grants have lifted what they cover."""
    if not grants:
        return verdict
    left = [each for each in verdict.findings if each.action == "ask" and each not in grants]
    return (
        verdict._replace(deciding=min(left, key=lambda each: each.deferred))
        if left
        else verdict._replace(action="allow")
    )


def _as_json(verdict: Verdict, grants: dict[Finding, "Grant"]) -> dict[str, Any]:
    def described(finding: Finding) -> dict[str, Any]:
        return finding._asdict() | ({"action": "allow", "grant": grants[finding].id} if finding in grants else {})

    return verdict._asdict() | {
        "findings": list(map(described, verdict.findings)),
        "deciding": described(verdict.deciding),
        "reason": _granted(verdict) if verdict.deciding in grants else verdict.reason,
        "effect": verdict.effect,
        "deferred": verdict.deferred,
    }


def _as_text(verdict: Verdict, grants: dict[Finding, "Grant"]) -> str:
    rows = [(finding, _cut(one_line(_part(finding)))) for finding in verdict.findings]
    surface_width = max(len(one_line(finding.surface)) for finding, _ in rows)
    value_width = min(max(len(value) for _, value in rows), _VALUE_WIDTH // 2)
    explanation = _granted(verdict) if verdict.deciding in grants else verdict.explanation
    lines = [f"{click.style(verdict.action, fg=COLOURS[verdict.action], bold=True)}: {one_line(explanation)}"]
    if verdict.action != "deny" and (verdict.deciding.pattern, verdict.deciding.effect) != (
        BY_EFFECT,
        verdict.effect,
    ):
        lines.append(f"It {in_plain_words(verdict.effect)}.")
    if verdict.deferred:
        lines.append(_DEFERRED)
    lines.append("")
    for finding, value in rows:
        word = "allow" if finding in grants else "defer" if finding.deferred else finding.action
        action = click.style(f"{word:5}", fg=COLOURS[word])
        effect = f"{in_plain_words(finding.effect)}: " if finding.effect and len(rows) > 1 else ""
        basis = click.style(one_line(effect + _basis(finding, grants.get(finding))), dim=True)
        lines.append(f"  {action}  {one_line(finding.surface):{surface_width}}  {value:{value_width}}  {basis}")
    return "\n".join(lines)


def _granted(verdict: Verdict) -> str:
    return f"{verdict.subject} is allowed by a grant."


def _part(finding: Finding) -> str:
    is_whole_line = finding.pattern == UNKNOWN_CODE and finding.surface == "bash"
    return finding.value[slice(*finding.span)] if is_whole_line and finding.span else finding.value


def _basis(finding: Finding, grant: "Grant | None") -> str:
    if grant:
        return f'grant {grant.id}, "{grant.description if grant.broad else grant.pattern}"'
    if finding.origin == "builtin" and finding.reason:
        return f"built in: {finding.reason}"
    rules = {
        None: "the fallback",
        BY_EFFECT: f'effect "{finding.effect}"',
        SEARCH: "a path rule",
        UNKNOWN_CODE: finding.reason,
    }
    rule = rules.get(finding.pattern) or f'"{finding.pattern}"'
    place = f"in {_short(finding.file)}" if finding.file else "(built in)"
    qualifier = {"yolo": ", lifted by yoloMode", "agent": ", for this agent", "project-agent": ", for this agent"}
    strictness = (
        f", for {finding.approvers} approvers" if finding.approvers > 1 else ", with no grants" * finding.always
    )
    return f"{rule} {place}{qualifier.get(finding.origin or '', '')}{strictness}"


def _short(path: str) -> str:
    for folder, spelling in ((os.getcwd(), ""), (os.path.expanduser("~"), "~/")):
        if path.startswith(f"{folder}/"):
            return spelling + path[len(folder) + 1 :]
    return path


def _cut(value: str) -> str:
    return value if len(value) <= _VALUE_WIDTH else value[: _VALUE_WIDTH - 3] + "..."


@click.command()
@click.argument("files", nargs=-1, metavar="[FILE]...")
def lint_command(files: tuple[str, ...]) -> None:
    """Find rules that never match, never decide or allow too much.

    Each FILE is a policy file to examine. With none, it examines your own policy and this project's. The exit status is
    1 if it finds a problem.
    """
    from permission_system.policy.lint import lint

    project = find_project(".")
    policies = [Policy.load(file) for file in files] or [Policy.discover()]
    problems = [problem for policy in policies for problem in lint(policy.stack(project).layers, project)]
    file = None
    for rule, agent, message in problems:
        if rule.file != file:
            file = rule.file
            click.secho(one_line(file or "the starter policy"), bold=True)
        keys = [f"agent {agent}"] if agent else []
        keys += [f'"{key}"' for key in (rule.surface, rule.label) if key is not None]
        say(f"  {' > '.join(keys)} {message}{'' if message.endswith('?') else '.'}")
    click.echo(f"{len(problems) or 'No'} problem{'' if len(problems) == 1 else 's'} found.")
    sys.exit(bool(problems))


@click.command()
@click.argument("folder", default=".", type=click.Path(exists=True, file_okay=False))
@click.option("--revoke", is_flag=True, help="Stop trusting the project's policy.")
def trust_command(folder: str, revoke: bool) -> None:
    """Let a project's policy allow more than your own does.

    Until you trust it, a project's policy file can only make your rules stricter. Read the file first. The trust ends
    as soon as the file changes.

    FOLDER is any folder of the project. The default is the current folder.
    """
    from permission_forwarding.files import private_dir, write_atomically
    from permission_system.policy.repository import checkouts

    project = find_project(folder)
    file = Path(project, PROJECT_FILE)
    record = Path(trust_record(str(config.state_dir()), project))
    if revoke:
        for checkout in {project, *checkouts(project)}:
            Path(trust_record(str(config.state_dir()), checkout)).unlink(missing_ok=True)
        say(f"{file} is not trusted: it can only tighten.")
        return
    layer = ProjectPolicy(project, str(config.state_dir())).current()
    if layer is None:
        raise click.ClickException(one_line(f"There is no {file}. `permission-system init --project` starts one."))
    private_dir(record.parent)
    write_atomically(record, layer.digest.encode())
    say(f"Trusted {layer.file} until it changes.")
    for agent, block in layer.blocks():
        for rule in [*block.effects, *block.rules]:
            if rule.action != "deny":
                action, whose = "defer" if rule.deferred else rule.action, f" (agent {agent})" if agent else ""
                say(f"  {action:5}  {rule.surface}  {rule.label or ''}{whose}")
    for name, value in layer.data.items():
        if name not in ("permission", "effects", "agents", "$schema"):
            say(f"  sets   {name} = {json.dumps(value)}")


@click.command()
def schema_command() -> None:
    """Print the JSON Schema of a policy file.

    An editor can use it to complete keys and mark mistakes while you write a policy.
    """
    from permission_system.policy.schema import json_schema

    click.echo(json.dumps(json_schema(), indent=2))
