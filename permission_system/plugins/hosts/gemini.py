"""Gemini CLI: its tools and its hook. Its events name no call, turn or subagent."""
# ruff: noqa: RUF012

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jsonc

from permission_system.hook import agent_host
from permission_system.hook.agent_host import AgentHost, HookEvent, HookEventKind, HookReply
from permission_system.hook.settings_file import SettingsFile
from permission_system.hook.transcripts import Transcript, latest_records
from permission_system.policy import paths, searches
from permission_system.policy import tools as kinds
from permission_system.policy.accesses import Access, File, Search
from permission_system.policy.arguments import first_text, texts
from permission_system.policy.hosts import ToolUse
from permission_system.policy.shell.expansion import expand_braces
from permission_system.policy.shell.state import CallSite
from permission_system.policy.verdict import Unreadable

if TYPE_CHECKING:
    from permission_system.inbox.models import Question

_SYSTEM_FOLDERS = ("/etc/gemini-cli", "/Library/Application Support/GeminiCli")
_CANCELLED = "Request cancelled."
_BOOKKEEPING = """
    complete_task enter_plan_mode exit_plan_mode get_internal_docs list_background_processes read_background_output
    tracker_add_dependency tracker_create_task tracker_get_task tracker_list_tasks tracker_update_task
    tracker_visualize update_topic"""


class _Replace(kinds.FileTool):
    def reached(self, call: ToolUse, named: list[File]) -> Iterator[Access]:
        for file in named if call.input.get("old_string") != "" else ():
            yield from _namesakes(file, call.where)


class _ReadManyFiles(kinds.FileTool):
    def reached(self, call: ToolUse, named: list[File]) -> Iterator[Access]:
        yield from super().reached(call, named)
        for glob in [*self.globs(call), *(file.path for file in named)]:
            yield from (_read_many(each, call.input, call.where) for each in expand_braces(glob.replace("\\", "/")))


class _SearchFileContent(kinds.FileTool):
    def searches(self, call: ToolUse, globs: list[str], root: str) -> Iterator[Search]:
        """It runs ripgrep if there is one, else `git grep --untracked`, else `grep -r`. Ignore rules beat globs."""
        if "output_mode" in call.input:  # LangChain's tool of the same name
            yield from super().searches(call, globs, root)
            return
        search = kinds.any_search(globs, root, call.where)
        is_an_option = any(pattern.startswith("--no-") for pattern in texts(call.input, "pattern"))  # to git
        if is_an_option or not _heeds_gitignore(root, call.where):
            yield kinds.without_folders(kinds.VERSION_CONTROL | {"node_modules"}, search)
        else:
            yield kinds.without_folders(kinds.VERSION_CONTROL, search._replace(skips="gitignored"))
            yield search._replace(skips="untracked")
        if call.input.get("no_ignore"):
            yield searches.ripgrep_search(root, call.where.cwd, globs, ignores=False, advice=search.advice)


class _GrepSearch(_SearchFileContent):
    def shows_lines(self, call: ToolUse) -> bool:
        return call.input.get("names_only") is not True and super().shows_lines(call)

    def reached(self, call: ToolUse, named: list[File]) -> Iterator[Access]:
        pattern = first_text(call.input, ["pattern"]) or ""
        if re.match(r"-[A-Za-z]*O|--op[a-z-]*=", pattern):  # `git grep` is handed it as it stands
            yield kinds.unknown_code(pattern, "git may take the pattern for a program to run. Start it with [-]")
        yield from super().reached(call, named)


class _WebFetch(kinds.FetchTool):
    def addresses(self, call: ToolUse) -> list[str]:
        prompt = " ".join(texts(call.input, "prompt"))
        return super().addresses(call) + re.findall(r"(?i)https?://\S+", prompt)


class Gemini(AgentHost):
    name = "gemini"
    title = "Gemini CLI"
    events = {
        "BeforeTool": "before_tool",
        "Notification": "host_prompt",
        "AfterTool": "after_tool",
        "BeforeAgent": "message",
        "AfterAgent": "finishing",
        "SessionStart": "start",
        "SessionEnd": "end",
    }
    carries_context = ("message", "after_tool", "finishing")
    halts_at = ("before_tool", "after_tool")
    timeout_unit = 1000
    project_variable = "GEMINI_PROJECT_DIR"
    hides_subagents_in = ("invoke_agent",)
    asks_questions_at = "before_tool"
    command_wrappers = ("\n{}\n",)
    what_changes = (
        "Whatever your policy does not allow or deny waits in `permission-system inbox`. "
        "No hook can skip Gemini CLI's own prompt, so it may ask again. "
        "For one approval, start it with `--approval-mode yolo`; permission-system still judges every call. "
        "In a folder that you have told it not to trust, Gemini CLI runs no hooks at all."
    )
    protected_files = {
        ".gemini": [
            *("settings.json", "policies/*", "trustedFolders.json", "tmp/bin/*"),
            *("extensions/*/hooks.json", "extensions/*/gemini-extension.json", "extensions/*/policies/*"),
        ],
        "etc/gemini-cli": ["*"],
    }
    tools = {
        "run_shell_command": kinds.ShellTool(),
        "read_file": kinds.FileTool("read", decodes=True),
        "read_many_files": _ReadManyFiles("read", decodes=True),
        "write_file": kinds.FileTool("write", decodes=True),
        "replace": _Replace("edit", decodes=True),
        "grep_search": _GrepSearch("grep", decodes=True),
        "search_file_content": _SearchFileContent("grep"),
        "glob": kinds.FileTool("find", decodes=True),
        "list_directory": kinds.FileTool("ls", decodes=True),
        "activate_skill": kinds.SkillTool(),
        "invoke_agent": kinds.AgentTool(),
        "web_fetch": _WebFetch(),
        "google_web_search": kinds.OtherTool("web_search", effect="query"),
        _BOOKKEEPING: kinds.BookkeepingTool(),
        "ask_user write_todos": kinds.OtherTool(effect="read"),  # harmless in a framework too
    }

    def decode(self, fields: dict[str, Any]) -> dict[str, Any]:
        """Its notice of a prompt has no tool and input, but what the dialog shows."""
        match fields.get("details"):
            case {"type": "exec", "command": command}:
                return fields | {"tool_name": "run_shell_command", "tool_input": {"command": command}}
            case {"type": "edit", "filePath": path, "fileDiff": diff}:
                return fields | {"tool_name": "edit", "tool_input": {"file_path": path, "diff": diff}}
            case {"type": str(kind), **shown} if kind != "ask_user":  # a question is listed before its call
                return fields | {"tool_name": str(shown.get("toolName") or kind), "tool_input": shown}
        return fields

    def encode(self, event: HookEvent, reply: HookReply) -> dict[str, Any]:
        if self.events[event.hook_event_name] == "finishing":
            return {"decision": "deny", "reason": reply.context} if reply.context else {}
        halting = {"continue": False, "stopReason": reply.halt} if reply.halt else {}
        denial = {"decision": "deny", "reason": reply.reason} if reply.verdict == "deny" else {}
        return halting | denial | event.specific_output(additionalContext=reply.context, tool_input=reply.input)

    def can_edit(self, call: HookEvent, variables: Mapping[str, str], argv: Sequence[str]) -> bool:
        return True

    def settings_file(self, variables: Mapping[str, str] = os.environ) -> Path:
        return agent_host.folder_in("GEMINI_CLI_HOME", "~", variables) / ".gemini/settings.json"

    def handler(self, kind: HookEventKind, command: str, seconds: int) -> dict[str, Any]:
        name = agent_host.WAITING_NOTICE if kind == "before_tool" else "permission-system"  # shown while the hook runs
        return {"type": "command", "name": name} | super().handler(kind, command, seconds)

    def parse_settings(self, text: str) -> object:
        return jsonc.loads(text)

    def checks(self) -> Mapping[str, Callable[[], str | None]]:
        return {agent_host.SWITCHED_ON: lambda: self._why_switched_off() or self._why_untrusted()}

    def _why_switched_off(self) -> str | None:
        folders = (f"{paths.find_project('.')}/.gemini", *_SYSTEM_FOLDERS)
        for path in (self.settings_file(), *(Path(folder, "settings.json") for folder in folders)):
            match SettingsFile(path).load().get("hooksConfig"):
                case {"enabled": False}:
                    return f"hooksConfig.enabled in {path} switches it off"
                case {"disabled": list(names)} if any(str(name).startswith("permission-system") for name in names):
                    return f"hooksConfig.disabled in {path} switches it off"
        return None

    def _why_untrusted(self) -> str | None:
        """Of its rules for folders, the longest that holds this one counts."""
        path = self.settings_file().with_name("trustedFolders.json")
        rules = SettingsFile(path).load()
        covered = {rule: Path(rule).parent if level == "TRUST_PARENT" else Path(rule) for rule, level in rules.items()}
        holding = [rule for rule, folder in covered.items() if Path.cwd().is_relative_to(folder.resolve())]
        if holding and rules[max(holding, key=len)] == "DO_NOT_TRUST":
            return f"Gemini CLI runs no hooks in this folder, which {path} does not trust"
        return None

    def question_in(self, call: HookEvent) -> "Question | None":
        return agent_host.multiple_choice(call.tool_input) if call.tool_name == "ask_user" else None

    def last_message(self, call: HookEvent) -> str | None:
        records = latest_records(call.transcript_path, '"type":"gemini"')
        return next((said for each in records if isinstance(said := each.get("content"), str) and said), None)

    def was_interrupted(self, transcript: Transcript, turn_id: str | None) -> bool:
        news = transcript.news(_CANCELLED)
        return any((record.get("type"), record.get("content")) == ("info", _CANCELLED) for record in news)


def _namesakes(file: File, where: CallSite) -> list[File]:
    """Where a relative path names no file, `replace` edits one in a subfolder that ends like it."""
    if file.path.startswith("/") or paths.exists(paths.resolve(file.path, file.base)):
        return []
    name = os.path.basename(file.path)
    try:
        reached = list(searches.reached(Search(where.cwd), [paths.caseless(name)], where.project)) if name else []
    except searches.TooManyFiles:
        raise Unreadable("No such file is here, and there are too many to look through. Give its whole path") from None
    return [file._replace(path=each) for each in reached if each.endswith(file.path) and each.endswith(f"/{name}")]


def _read_many(glob: str, input: Mapping[str, Any], where: CallSite) -> Search:
    """It matches hidden files and any letter case, and then applies ignore rules."""
    start = re.split(r"[*?[(\\]", glob)[0]
    folder = start if start == glob and os.path.isdir(paths.resolve(glob, where.cwd)) else os.path.dirname(start)
    rest = glob[len(folder) :].lstrip("/") or "**"
    pattern = paths.caseless(rest.replace("**/", "*"))
    excluded = [each[3:] for each in texts(input, "exclude") if each.startswith("**/") and "/" not in each[3:]]
    options = input.get("file_filtering_options")
    ignores = not (isinstance(options, Mapping) and options.get("respect_git_ignore") is False)
    root = paths.resolve(folder, where.cwd)

    def keeps(below: str, is_folder: bool) -> bool | None:
        name = os.path.basename(below)
        return (
            None if is_folder or (kinds.may_match(paths.caseless(below), pattern) and name not in excluded) else False
        )

    return Search(
        root,
        keeps,
        skips="gitignored" if ignores and _heeds_gitignore(root, where) else "nothing",
        links="all" if "/" in rest.replace("**/", "") else "files",
        depth=10_000 if "**" in rest else rest.count("/") + 1,
        advice="'**/{}' to exclude",
    )


def _heeds_gitignore(root: str, where: CallSite) -> bool:
    """Whether the folder is in a repository, and no settings file of Gemini CLI's may switch git's ignore rules off."""
    for folder in {*(f"{each}/.gemini" for each in (where.home, where.project, where.cwd)), *_SYSTEM_FOLDERS}:
        for name in ("settings.json", "system-defaults.json"):
            with suppress(OSError):
                if re.search(rb'"respectGitIgnore"(?!\s*:\s*true)', Path(folder, name).read_bytes()):
                    return False
    return paths.exists(f"{paths.find_project(root)}/.git")
