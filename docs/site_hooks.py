"""MkDocs hooks that add the changelog, and fill the reference pages from the source when the site is built.

A page asks for content with a comment on a line of its own:

    <!-- commands -->               every built-in command
    <!-- names: MODULE ... -->      the public names that are defined in these modules or packages
    <!-- index -->                  a link to each public name
"""

import ast
import html
import inspect
import re
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import click

from permission_system.cli import SECTIONS, cli

DOCS = Path(__file__).resolve().parent
NAMES = re.compile(r"^<!-- names: (.*?) -->$", re.MULTILINE | re.DOTALL)

# The modules that users import from. A name that two of them offer is listed under the first.
ADAPTERS = ["pydantic_ai", "openai_agents", "langchain", "claude_agent_sdk", "fastmcp"]
PUBLIC_MODULES = [
    "permission_system",
    *(f"permission_system.adapters.{name}" for name in ADAPTERS),
    "permission_system.client",
    "permission_system.testing",
    "permission_hookspecs",
    "permission_hookspecs.hooks",
    "permission_hookspecs.tenants",
]

# Members by which our own parts reach each other. The manual shows none of them.
INTERNAL = {
    "AgentHost.invite_retries",
    "CallSite.environment",
    "CallSite.find_added",
    "Deferral.review",
    "DialogObserver.opened",
    "Grants.add",
    "Grants.spend",
    "PendingEntry.on_change",
    "PermissionSystem.ledger",
    "Policy.stack",
    "Policy.with_plugins",
    "PolicySettings.updated_by",
    "Session.answer_forwarded",
    "Session.listed",
    "Session.owned",
    "Session.register",
    "SystemServices.ledger",
    "SystemServices.plugins",
    "TaskContext.shown",
    "TerminalDialog.screen",
    "Terminals.guard",
}


def on_files(files, config):
    from mkdocs.structure.files import File

    changelog = (DOCS.parent / "CHANGELOG.md").read_text().replace("](docs/", "](")
    files.append(File.generated(config, "changelog.md", content=changelog))
    return files


def on_page_markdown(markdown, page=None, **_):
    if page and NAMES.search(markdown):
        page.meta["search"] = {"boost": 0.3}  # so that search shows the guides first
    markdown = NAMES.sub(lambda found: "\n\n".join(map(entry, names_from(found[1].split()))), markdown)
    markdown = re.sub(r"(?m)^<!-- index -->$", lambda _: index_of_names(), markdown)
    return re.sub(r"(?m)^<!-- commands -->$", lambda _: command_reference(), markdown)


def exports(module):
    """Each name that a module offers, with the module that defines it. No framework needs to be installed."""
    source = Path(find_spec(module).origin)
    stub = source.with_suffix(".pyi")
    tree = ast.parse((stub if stub.exists() else source).read_text())
    is_package = source.stem == "__init__"
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            listed = re.findall(r'"(\w+)"', source.read_text().partition("\n__all__ =")[2])
            yield from ((each.name, node.module) for each in node.names if each.name in (each.asname, *listed))
        elif node in tree.body and not is_package and not getattr(node, "name", "_").startswith("_"):
            yield node.name, module


@cache
def public_names():
    """{the path to import a name by: the module that defines it}"""
    paths = {}
    for module in PUBLIC_MODULES:
        for name, origin in exports(module):
            paths.setdefault((name, origin), f"{module}.{name}")
    return {path: origin for (_, origin), path in paths.items()}


@cache
def topics():
    """The modules and packages that the reference pages ask for."""
    return [
        each
        for page in DOCS.glob("reference/*.md")
        for names in NAMES.findall(page.read_text())
        for each in names.split()
    ]


def topic_of(origin):
    holding = [topic for topic in topics() if f"{origin}.".startswith(f"{topic}.")]
    if not holding:
        raise LookupError(f"No page in docs/reference lists the public names of {origin}")
    return max(holding, key=len)


def names_from(modules):
    return [path for module in modules for path, origin in public_names().items() if topic_of(origin) == module]


def entry(path):
    """The instruction that has mkdocstrings render one name."""
    module, _, name = path.rpartition(".")
    hidden = "|".join(each.partition(".")[2] for each in INTERNAL if each.startswith(f"{name}."))
    options = [f"filters: ['!^_', '!^(model_config|{hidden})$']"]
    if module != "permission_system":
        options.append("show_root_full_path: true")
    return "\n".join([f"::: {path}", "    options:", *(f"      {option}" for option in options)])


def index_of_names():
    sections = []
    for module in PUBLIC_MODULES:
        paths = sorted((path for path in public_names() if path.rpartition(".")[0] == module), key=str.lower)
        sections += [f"### `{module}`", ", ".join(f"[`{path.rpartition('.')[2]}`][{path}]" for path in paths)]
    return "\n\n".join(sections)


def command_reference():
    root = click.Context(cli, info_name="permission-system")
    parts = []
    for title, modules in SECTIONS.items():
        parts.append(f"## {title}")
        for name in " ".join(modules.values()).split():
            parts += described(root, name)
    return "\n\n".join(parts)


def described(parent, name):
    """The paragraphs for one command, and for the commands below it."""
    command = parent.command.get_command(parent, name)
    context = click.Context(command, parent, name)
    yield f"### {' '.join(each for each in (parent.parent and parent.info_name, name) if each)}"
    yield f"```text\n{command.get_usage(context).removeprefix('Usage: ')}\n```"
    for paragraph in inspect.cleandoc(command.help).split("\n\n"):
        yield f"```text{paragraph[1:]}\n```" if paragraph.startswith("\b") else as_text(paragraph)
    records = [each.get_help_record(context) for each in command.params]
    if options := [record for record in records if record and record[1]]:
        rows = [f"| {as_option(usage)} | {as_text(meaning)} |" for usage, meaning in options]
        yield "\n".join(["| Option | Meaning |", "|---|---|", *rows])
    if isinstance(command, click.Group):
        for below in command.list_commands(context):
            yield from described(context, below)


def as_option(usage):
    return f'<code class="option">{escaped(usage)}</code>'


def as_text(help_text):
    """Help is plain text, except for `code`."""
    parts = re.split(r"(`[^`]*`)", " ".join(help_text.split()))
    return "".join(part if part.startswith("`") else escaped(part) for part in parts)


def escaped(text):
    return re.sub(r"[*_\[\]|\\]", lambda found: f"&#{ord(found[0])};", html.escape(text, quote=False))
