import json
import os
import shlex
import sys
from typing import Any

import click

from permission_system.policy import Finding, Policy, Verdict, find_project
from permission_system.policy.verdict import UNKNOWN_CODE
from permission_system.text import one_line

EXIT_CODES = {"allow": 0, "ask": 3, "deny": 4}
COLOURS = {"allow": "green", "ask": "yellow", "deny": "red"}
_VALUE_WIDTH = 100


def _json_object(_context: click.Context, _parameter: click.Parameter, text: str | None) -> dict[str, Any] | None:
    try:
        value = None if text is None else json.loads(text)
    except ValueError as error:
        raise click.BadParameter(f"not valid JSON: {error}") from error
    if text is not None and not isinstance(value, dict):
        raise click.BadParameter("must be a JSON object")
    return value


@click.command("check")
@click.argument("words", nargs=-1, metavar="[COMMAND]")
@click.option("--tool", default="bash", metavar="NAME", help="Another tool; the argument is then its path or name.")
@click.option("--input", "input", metavar="JSON", callback=_json_object, help="The tool's whole input.")
@click.option("--agent", metavar="NAME", help="Judge as this agent.")
@click.option("--cwd", default=".", type=click.Path(exists=True, file_okay=False), help="Judge as if run here.")
@click.option("--policy", "file", metavar="FILE", envvar="PERMISSION_SYSTEM_POLICY", help="Use only this policy.")
@click.option("--json", "as_json", is_flag=True, help="Print the verdict as JSON.")
def command(
    words: tuple[str, ...],
    tool: str,
    input: dict[str, Any] | None,
    agent: str | None,
    cwd: str,
    file: str | None,
    as_json: bool,
) -> None:
    """Show the verdict on each part of a call. Nothing is run.

    Quote the command, or give `-` to read it from standard input.
    Exits 0 for allow, 3 for ask, 4 for deny, and 1 if the policy is broken.
    """
    if bool(words) == (input is not None) and (words or tool == "bash"):
        raise click.UsageError("Give either a command, such as 'git push', or --input.")
    value = sys.stdin.read() if words == ("-",) else words[0] if len(words) == 1 else shlex.join(words)
    policy = Policy.load(file) if file else Policy.discover()
    project = find_project(cwd)
    if input is None:
        verdict = policy.lookup(tool, value, cwd=cwd, project=project, agent=agent)
    else:
        verdict = policy.check(tool, input, cwd=cwd, project=project, agent=agent)
    click.echo(json.dumps(_as_json(verdict), indent=2) if as_json else _as_text(verdict))
    stack = policy.stack(project)
    if stack.local and not stack.trusted:
        note = (
            f"{_short(stack.local.file or '')} is not trusted, so it can only tighten: see `permission-system trust`."
        )
        click.echo(one_line(note), err=True)
    sys.exit(EXIT_CODES[verdict.action])


def _as_json(verdict: Verdict) -> dict[str, Any]:
    findings = [finding._asdict() for finding in verdict.findings]
    return verdict._asdict() | {"findings": findings, "deciding": verdict.deciding._asdict(), "reason": verdict.reason}


def _as_text(verdict: Verdict) -> str:
    rows = [(finding, _cut(one_line(_part(finding)))) for finding in verdict.findings]
    surface_width = max(len(one_line(finding.surface)) for finding, _ in rows)
    value_width = min(max(len(value) for _, value in rows), _VALUE_WIDTH // 2)
    lines = [
        f"{click.style(verdict.action, fg=COLOURS[verdict.action], bold=True)}: {one_line(verdict.explanation)}",
        "",
    ]
    for finding, value in rows:
        action = click.style(f"{finding.action:5}", fg=COLOURS[finding.action])
        basis = click.style(one_line(_basis(finding)), dim=True)
        lines.append(f"  {action}  {one_line(finding.surface):{surface_width}}  {value:{value_width}}  {basis}")
    return "\n".join(lines)


def _part(finding: Finding) -> str:
    is_whole_line = finding.pattern == UNKNOWN_CODE and finding.surface == "bash"
    return finding.value[slice(*finding.span)] if is_whole_line and finding.span else finding.value


def _basis(finding: Finding) -> str:
    if finding.origin == "builtin" and finding.reason:
        return f"built in: {finding.reason}"
    rule = "the fallback" if finding.pattern is None else f'"{finding.pattern}"'
    place = f"in {_short(finding.file)}" if finding.file else "(built in)"
    qualifier = {"yolo": ", lifted by yoloMode", "agent": ", for this agent", "project-agent": ", for this agent"}
    return f"{rule} {place}{qualifier.get(finding.origin or '', '')}"


def _short(path: str) -> str:
    for folder, spelling in ((os.getcwd(), ""), (os.path.expanduser("~"), "~/")):
        if path.startswith(f"{folder}/"):
            return spelling + path[len(folder) + 1 :]
    return path


def _cut(value: str) -> str:
    return value if len(value) <= _VALUE_WIDTH else value[: _VALUE_WIDTH - 3] + "..."
