"""All that the engine knows about particular commands. Data only: to add a command, add a line to its family's file.

A key names commands, with commas between. `git push` is a subcommand, `git *` any that is not listed, and
`aws * list-*` any that starts so. `docker|podman ps|images` names all four. An entry is made of these words:

@EFFECT     What the command does; unknown if there is none, the last if several. A subcommand does not inherit it.
ROLE        The next operand. `ROLE*` takes all those left over. With no roles, a subcommand has its parent's.
-a|--all    An option and its synonyms; `-#` is any number. `=ROLE` gives it a value (`=` alone is text), `=?ROLE` one
            that must be attached, and `>ROLE` changes the role of the repeated operands (`>files`: it replaces the
            script or the destination).
:trait      See below.

The rest of a command can change its effect:

-f@EFFECT         when this option is given (it goes last in the option's word)
-d&-f@EFFECT      when both are given
-X~REGEX@EFFECT   when the whole value of this option, which is listed on its own too, matches
~REGEX@EFFECT     when any whole operand matches;   ^REGEX@EFFECT: when the first one does
1@EFFECT          when there are at most that many operands

The worst of those that apply counts. One that is milder than the command's own effect replaces it only with proof, and
`@unknown` spoils the proof. So does an option that is not listed, unless the command is `:inert`. Without proof,
`read`, `query` and `edit` become unknown. A listed command with nothing but `--help` or `--version` only reads. One
that is unknown, or runs a script, is `destroy` if a verb such as `delete` is among its first words. A dry run is
never `destroy`.

Roles of files:
  read, write, remove   known uses, of which `read` may show or send it; `destination` is a write into a file or folder
  named, handed         only its name, size and the like are looked at; it is read, but neither shown nor sent
  output                a write that makes a reader write, so it is judged as a `write` call too; `rewrite` reads first
  any                   may be read or written, if it looks like a path or exists: the role in an unknown command
  maybe                 read, if it is plainly a path or exists, as a git revision is not; changed: also written
  mentioned             like maybe, but only named;   reverted: like changed, and `destroy` if it is a file
  local                 like any, if it is plainly a path or exists; otherwise the name of a package or a service
  folder                named, and where the rest of the command runs
  archive, unpacked     tar's file, written if it packs, and its folder, written if it unpacks; otherwise they are read
  glob                  the file glob of a search;   source: a script that is read;   linked: a link's target
  data, url, operand    a file only in the form `@FILE`, `file://PATH`, or dd's `if=` and `of=`
  lines                 git's `RANGE:FILE`
  input                 read, unless it is awk's `NAME=VALUE`
Other roles:
  text, script          never a file
  sed, awk, jq, yq, sql a program in that language, which is read for what it does
  task                  the name of a task: `check` or `destroy` if its name says so
  name, unset, printed  a variable that is set, unset or printed;   setting: `NAME=VALUE`;   config: git's or ssh's
  command               the rest is a command;   commandline: the rest, joined, is shell code;   code: shell code
  alias                 `NAME=CODE`, which only ask and deny rules see;   runs: shell code that only they see
  program               picks a program to run, which is at least ask

Traits:
  inert        has no option that writes, runs or reads a file, beyond those listed; its subcommands are so too
  standalone   heeds no variable but those in `table.STEERING_VARIABLES`; its subcommands are so too
  free         needs no allow rule                  wrapper   needs none either: it is judged by what it runs
  runner       its own rule decides for what it runs, and it takes on that effect; remote: the files are elsewhere
               (a command that runs another and has none of these three needs both verdicts)
  packages     a runner that takes a package's name, so it knows only the tools of its own family
  task         is the name of a task, as `npm run *` is;   scripts: failing that, of a program to run
  tasks        each operand is the name of a task
  shell        runs a script, `-c` text or its input   inline   what it runs acts on the same shell
  assigns      takes `NAME=VALUE` before the command   prints   with nothing to do, it prints the environment
  ordered      options end at the first operand        literal  has no options;   long: options have one dash
  subcommands  has them, if only `optional` ones, and they inherit its options unless it is also `separate`
  group        a subcommand that only leads to more of its parent's, as `compute` does in `gcloud compute list`
  here         works on the current folder by default  interactive: with no command, it starts a shell
  builtin      affects what is known of the shell      patches  applies Codex's patches;   foreign: not bash's syntax
  exact        a grant is for the exact command        interpreter: the same, and it runs any code it is given
  bundles      its first word may be option letters without a dash
  deletes      its `destroy` is only `edit` when all that it removes is scratch or build output
  sql          what it is fed is SQL                   vendored: projects keep a copy of their own, like `./gradlew`
  embedded     its database is a file here, so that a `query` is a `read`
  program      its code is searched for plain signs of `destroy`
  request      its fields make it `publish`, unless the method is GET
  guarded      denied: it would let an agent approve for itself
"""

from collections.abc import Callable
from importlib import import_module

_FAMILIES = (
    "shell core git forges python node languages system network containers kubernetes infrastructure cloud services "
    "databases"
)
FAMILIES = {name: import_module(f"{__name__}.{name}").COMMANDS for name in _FAMILIES.split()}
_ROLES = (
    "read write remove destination named handed output rewrite any maybe changed mentioned reverted local folder "
    "archive unpacked glob source linked data url operand lines input text script sed awk jq yq sql task name unset "
    "printed setting config command commandline code runs alias program"
)
_TRAITS = (
    "inert standalone free wrapper runner remote packages task scripts tasks shell inline assigns prints ordered "
    "literal long subcommands optional separate group here interactive builtin patches foreign exact interpreter "
    "bundles deletes sql vendored embedded program request guarded"
)
ROLES = frozenset(_ROLES.split())
TRAITS = frozenset(_TRAITS.split())
# Options whose value is text, and no file, in any command that does not list them.
TEXT_OPTIONS = (
    "--message= --title= --body= --description= --subject= --comment= --notes= --reason= --label= --query= --format= "
    "--grep= --regex= --regexp= --exclude= --exclude-dir= --ignore-pattern= --header= --endpoint= --route="
)


def register_effects(register: Callable[..., None]) -> None:
    for family, entries in FAMILIES.items():
        register(entries, family=family)
