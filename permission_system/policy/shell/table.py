"""What the engine knows about options, variables and settings, beside the catalogue of commands. Data only."""

# An option, or the first character of an operand, that stands for other options.
SHORTHANDS: dict[str, dict[str, tuple[str, ...]]] = {
    "git branch": {"-D": ("-d", "-f"), "-M": ("-m", "-f")},
    "git push": {"+": ("-f",), ":": ("-d",)},
}

# Options, with the number of their values, that a plain reading may leave out.
IGNORABLE_OPTIONS = {"git": {"-C": 1, "--no-pager": 0, "-P": 0}}

# A wrapper is taken at its name only when it is found on the PATH or in one of these.
SYSTEM_FOLDERS = frozenset({"", "/bin", "/usr/bin", "/usr/local/bin", "/opt/homebrew/bin"})

# Words that type into another terminal, where a prompt may be waiting.
KEYSTROKES = {"tmux": r"send(-k(e(ys?)?)?)?|pasteb|pa(s(t(e(-.*)?)?)?)?|pipep|pipe-.*", "screen": r"stuff|paste"}

# Variables and settings that pick a program to run, and the values that are harmless.
PROGRAM_VARIABLES = (
    r"PATH|CDPATH|LD_(PRELOAD|LIBRARY_PATH|AUDIT)|DYLD_\w+|BASH_ENV|ZDOTDIR|SHELL|PROMPT_COMMAND|PS4|BASH_FUNC_.*"
    r"|BASH_(CMDS|ALIASES)|GIT_(SSH|SSH_COMMAND|EXTERNAL_DIFF|EXEC_PATH|PROXY_COMMAND|TEMPLATE_DIR)"
    r"|GIT_CONFIG(_(PARAMETERS|GLOBAL|SYSTEM|KEY_\d+))?|\w*ASKPASS|LESS(OPEN|CLOSE)|RIPGREP_CONFIG_PATH|PERL5(OPT|DB)"
    r"|RUBYOPT|PYTHONSTARTUP|RUSTC(_\w*WRAPPER)?|CARGO_TARGET_\w+_RUNNER|RSYNC_RSH|TAR_OPTIONS|(?i:npm_config_script_shell)"
    r"|(?!\w*NO_)\w*(PAGER|EDITOR)|VISUAL|BROWSER|EXECIGNORE"
    # zsh ties these to the PATH, to its functions and aliases, and to what it runs for a bare redirect.
    r"|(f|cd|module_)?path|FPATH|MODULE_PATH|(READ)?NULLCMD|STTY|(dis_)?(functions|[gs]?aliases)|commands|options"
    r"|(chpwd|precmd|preexec|periodic|zshexit|zsh_directory_name)_functions|nameddirs|mapfile"
)
CODE_LOADING_VALUES = {"NODE_OPTIONS": r"(^|\s)(-r|--(require|import|(experimental-)?loader))", "GOFLAGS": r"exec\b"}
PROGRAM_SETTINGS = (
    r"(?i)core\.(pager|editor|sshcommand|fsmonitor|hookspath|askpass|gitproxy|alternaterefscommand)|pager\..*|alias\..*"
    r"|sequence\.editor|diff\.external|.*\.(textconv|command|cmd|driver|helper|program|clean|smudge|process|runner)"
    r"|include(if\..*)?\.path|.*\.(uploadpack|receivepack|packobjectshook)|protocol\.(ext\.)?allow|interactive\.difffilter"
    r"|build\.rustc.*|(proxy|local|knownhosts)command"
)
HARMLESS = {
    r"(?i).*(pager|editor|visual|browser|askpass|fsmonitor|helper|cdpath)": r"(/usr)?(/bin/)?(cat|true|false)|:|none|",
    r"man -P": r"cat",
    r"(?i)core\.hookspath|GIT_CONFIG.*": r"/dev/null",
    r"rsync (-e|--rsh)": r"ssh( -p ?\d+)?",
}

# Variables that change what even a simple program reads, writes or prints, so that no mild effect can be proved.
STEERING_VARIABLES = (
    r"GIT_\w+|HOME|XDG_\w+|IFS|TMP(DIR|PREFIX)?|POSIXLY_CORRECT|GREP_OPTIONS|GLOBIGNORE|GCONV_PATH|LOCPATH|NLSPATH"
    r"|LD_\w+|MALLOC_\w+|GLIBC_TUNABLES|AWK\w*PATH|LESS\w*|MORE|MAN\w+|BAT_\w+|ACK\w+|MAGIC|GZIP|XZ_\w+|UNZIP\w*|TAPE"
    r"|ZIPINFO\w*|BC_ENV_ARGS|PS_\w+|SHELLOPTS|BASHOPTS|BASH_\w+|ENV|SSH_\w+|(?i:\w*_proxy)|PWD|OLDPWD"
    r"|SIMPLE_BACKUP_SUFFIX|HISTFILE|PATH|path"
)
# Variables that leave the effect of any program as it is.
HARMLESS_VARIABLES = (
    r"LANG|LANGUAGE|LC_\w+|TZ|TERM|COLUMNS|LINES|CI|NO_COLOR|(FORCE|CLI)_?COLOR\w*|\w*(PAGER|EDITOR)|DEBUG|VERBOSE"
    r"|GIT_((AUTHOR|COMMITTER)_\w+|OPTIONAL_LOCKS|TERMINAL_PROMPT)|AWS_(PROFILE|(DEFAULT_)?REGION)|GH_REPO|NODE_ENV"
    r"|PYTHON(UNBUFFERED|DONTWRITEBYTECODE|UTF8|IOENCODING)|RUST_(LOG|BACKTRACE)"
)
# A folder that holds the programs of one family of tools, as its package manager installed them.
TOOL_FOLDERS = {
    "python": r"(.*/)?[.\w-]*env[\w.-]*/bin|(/opt|/root|/(home|Users)/[^/]+)/"
    r"(\.local/bin|\.pyenv/(shims|versions/\w[^/]*/bin)|((mini|ana)?conda|miniforge)3?/(envs/\w[^/]*/)?bin)",
    "node": r"(.*/)?node_modules/\.bin",
    "languages": r"(\./)?vendor/bin",
}
