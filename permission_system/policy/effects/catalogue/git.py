"""git. Its options can be cut short or negated, so only their full, listed spellings count as proof."""

from permission_system.policy.effects.catalogue.core import GREP

_DIFF = (
    "maybe* --output=output -O=read -S= -G= --diff-filter= -I= --word-diff-regex= --src-prefix= --dst-prefix= "
    "-p|--patch -u -s|--no-patch -U|--unified=? --stat=? --numstat --shortstat --dirstat=? --summary "
    "--compact-summary --raw --name-only --name-status --color=? --no-color --color-words=? --color-moved=? "
    "--word-diff=? -w|--ignore-all-space -b|--ignore-space-change --ignore-blank-lines --ignore-space-at-eol "
    "--ignore-cr-at-eol -M|--find-renames=? -C|--find-copies=? --no-renames -R -W|--function-context --check "
    "--exit-code --quiet --no-ext-diff --no-textconv --no-prefix --relative=? --binary --full-index --abbrev=? "
    "--patience --histogram --minimal --diff-algorithm= --submodule=? --ignore-submodules=? -z -a|--text "
    "--pickaxe-regex --pickaxe-all --patch-with-stat --stat-width="
)
_LOG = (
    f"{_DIFF} -# -L=lines -n|--max-count= --skip= --author= --committer= --grep= --since|--after= --until|--before= "
    "--pretty=? --format= --date= --oneline --graph --decorate=? --no-decorate --all --branches=? --tags=? --remotes=? "
    "--follow --reverse --merges --no-merges --first-parent --abbrev-commit --no-abbrev-commit --all-match "
    "--invert-grep -i|--regexp-ignore-case -E|--extended-regexp -F|--fixed-strings -P --left-right --left-only "
    "--right-only --cherry --cherry-pick --cherry-mark --topo-order --date-order --ancestry-path --full-history "
    "--simplify-by-decoration --source --not --no-walk=? -g|--walk-reflogs --boundary --parents --children -m -c --cc "
    "--relative-date --notes=? --no-notes --count --objects --max-parents= --min-parents= --exclude= --merge -r --root "
    "--no-commit-id -q"
)
_REFS = (
    "--contains=? --no-contains=? --merged=? --no-merged=? --points-at= --sort= --format= --color=? --no-color "
    "--column=? -i|--ignore-case"
)
_RESUMES = "--continue --skip --quit --abort"
_MESSAGE = "-m|--message= -F|--file=read"
_ANY_OTHER_SETTING = (
    r"(?!(color\.\w+|core\.(quotepath|abbrev|autocrlf|pager)|user\.(name|email)|advice\.\w+|log\.date|pager\.\w+"
    r"|diff\.(renames|noprefix)|commit\.gpgsign)(=|$)).*"
)

COMMANDS = {
    "git": f":subcommands :separate :standalone -C=folder -c=config -c~(?i){_ANY_OTHER_SETTING}@unknown "
    "--config-env=program --exec-path=?program --git-dir=named@unknown --work-tree=named@unknown --namespace= "
    "-P|--no-pager -p|--paginate --bare@unknown --no-optional-locks --literal-pathspecs -v@read",
    "git *": "changed* -f|--force -m|--message= -q|--quiet -v|--verbose --output=output",
    # Reading.
    "git status|rev-parse|ls-tree|describe|merge-base|show-ref|for-each-ref|name-rev|count-objects|cherry|show-branch"
    "|check-ref-format|version": "@read :inert mentioned* --format= --sort= --exclude=",
    "git ls-files": "@read :inert mentioned* -x|--exclude= -X|--exclude-from=read --format= -o|--others -i|--ignored "
    "--exclude-standard",
    "git check-ignore|check-attr": "@read :inert named*",
    "git cat-file": "@read maybe* -t -s -p -e --batch-check=?",
    "git log|show|whatchanged|rev-list|diff-tree|range-diff": f"@read {_LOG}",
    "git shortlog": f"@read {_LOG} -n|--numbered -e|--email --summary",
    "git diff|diff-index|diff-files": f"@read {_DIFF} --cached|--staged --merge-base --no-index --ours --theirs",
    "git blame|annotate": "@read maybe* -L= --contents=read --output=output -w -M=? -C=? -e|--show-email -l -s -t -n "
    "-f -p|--porcelain --line-porcelain --date= --since= --root --abbrev=? --ignore-rev=",
    "git grep": f"{GREP.replace('read*', 'maybe*')} -O|--open-files-in-pager=?program -E|--extended-regexp -# -h -z "
    "-L|--files-without-match --name-only --cached --no-index --untracked --no-exclude-standard --exclude-standard "
    "-p|--show-function -W|--function-context --heading --break --full-name --and --or --not --all-match --column "
    "--max-depth= -r|--recursive --no-color",
    "git help": "@read text* -a|--all -g",
    "git fsck": "@read text* --full --unreachable --dangling --no-reflogs --no-dangling",
    "git hash-object": "@read handed* --stdin -t= -w@edit",
    "git symbolic-ref": "@edit 1@read text* --short -q|--quiet -d|--delete@unknown",
    "git config": ":exact :ordered 1@read text* -f|--file=any --global --local --system --get@read --get-all@read "
    "--get-regexp@read -l|--list@read --show-origin --show-scope --name-only --bool --type= ^get|list@read "
    "^edit|set|unset|(rename|remove)-section@unknown ~(?i).*(token|password|secret|extraheader).*@unknown",
    "git branch": f"@edit 0@read text* -d|--delete@edit -f|--force@destroy -D@destroy -m|--move@edit -M@destroy "
    "-c|--copy@edit -a|--all@read -r|--remotes@read -l|--list@read -u|--set-upstream-to=@edit --unset-upstream@edit "
    f"-v|--verbose --show-current@read -t|--track --no-track -q|--quiet {_REFS} --contains=?@read "
    "--no-contains=?@read --merged=?@read --no-merged=?@read",
    "git tag": f"@edit 0@read text* {_MESSAGE} -d|--delete@destroy -f|--force@destroy -a|--annotate@edit "
    f"-l|--list@read -n=?@read {_REFS} --contains=?@read --merged=?@read --no-merged=?@read",
    # The working tree and local history.
    "git add|stage": "@edit maybe* -A|--all -f|--force@unknown -u|--update -p|--patch -n|--dry-run@read -v|--verbose "
    "-N|--intent-to-add --pathspec-from-file=read@unknown --renormalize --chmod=",
    "git commit": f"@edit maybe* {_MESSAGE} -t|--template=read -n|--no-verify@unknown -a|--all -C= -c= --author= "
    "--date= --trailer= --fixup= --squash= --amend --no-edit -S|--gpg-sign=? --no-gpg-sign -s|--signoff -u=? "
    "-q|--quiet -v|--verbose --allow-empty --dry-run -o|--only --reset-author",
    "git checkout": "@edit reverted* -b= -B=@destroy -f|--force@destroy -p|--patch@destroy -t|--track -q|--quiet "
    "--detach --no-track --orphan= --@destroy --ours@destroy --theirs@destroy --pathspec-from-file=read@destroy",
    "git switch": "@edit text* -c|--create= -C|--force-create=@destroy -f|--force|--discard-changes@destroy "
    "-d|--detach -t|--track --no-track -q|--quiet",
    "git restore": "@destroy :exact write* -s|--source= -S|--staged@edit -W|--worktree@destroy -q|--quiet",
    "git reset": "@edit :exact maybe* --hard@destroy --soft --mixed --merge@destroy --keep -q|--quiet",
    "git clean": "@destroy :exact write* -f|--force -n|--dry-run@read -e|--exclude= -d -x -X -q|--quiet",
    "git rm": "@edit :exact remove* -f|--force@destroy -r --cached>named -q|--quiet -n|--dry-run@read --ignore-unmatch",
    "git mv": "@edit remove* destination -f|--force@destroy -k -v",
    "git merge|cherry-pick|revert": f"@edit text* {_MESSAGE} -s|--strategy=@unknown -X= --no-verify@unknown {_RESUMES} "
    "--no-ff --ff --ff-only --squash --no-edit -n|--no-commit -x -q|--quiet --signoff",
    "git rebase": f"@edit text* -x|--exec=code -i|--interactive --onto= -s=@unknown -X= {_RESUMES} --autosquash "
    "--autostash --root -q|--quiet",
    "git init": "@edit write* -q|--quiet -b|--initial-branch= --template=program",
    "git apply": "read* --check@read --stat@read --numstat@read -v|--verbose -R|--reverse --apply@unknown",
    "git stash": "@edit :subcommands changed* -m|--message= -f|--force -u|--include-untracked -a|--all@unknown "
    "-k|--keep-index -q|--quiet --index -S|--staged --output=output",
    "git stash push|save|pop|apply|branch": "@edit",
    "git stash list|show": f"@read {_LOG}",
    "git stash drop|clear": "@destroy",
    "git reflog": f"@read :subcommands :optional {_LOG} ~expire|delete|drop@destroy ~write@unknown",
    "git reflog show": "@read",
    "git reflog expire|delete|drop": "@destroy",
    "git remote|worktree|submodule|bisect|notes": ":subcommands 0@read changed* -m|--message= -f|--force -b= "
    "-v|--verbose --output=output",
    "git remote get-url": "@read text* --push --all",
    "git remote show": "@query 0@read text* -n@read ~.*[:/].*@unknown",
    "git remote update|prune": "@query text* -p|--prune",
    "git remote remove|rm": "@edit text*",
    "git worktree list": "@read --porcelain -z",
    "git worktree add": "@edit write text* --detach -q|--quiet",
    "git worktree remove": "@edit remove* -f|--force@destroy",
    "git worktree prune": "@edit -n|--dry-run@read",
    "git submodule status|summary": "@read --recursive --cached",
    "git submodule update|add": "@install -f|--force@destroy",
    "git submodule deinit": "@edit -f|--force@destroy --all",
    "git submodule foreach": ":exact commandline",
    "git bisect start|good|bad|skip|reset|old|new": "@edit",
    "git bisect log,git notes list|show": "@read",
    "git bisect run": "@run :exact command",
    "git difftool|mergetool": "maybe* -x|--extcmd=program -t|--tool=",
    "git filter-branch|filter-repo": "@destroy :exact text* --tree-filter=code --index-filter=code --msg-filter=code "
    "--env-filter=code",
    "git gc": "text* --prune=?@destroy",
    "git update-ref": "text* -d@destroy",
    "git read-tree|checkout-index": "changed* --reset@destroy -f|--force@destroy",
    # Other repositories. An address, unlike the name of a remote, can carry data.
    "git push": "@publish text* -f|--force@destroy --force-with-lease=?@destroy -d|--delete@destroy -u|--set-upstream "
    "-n|--dry-run -o|--push-option= --receive-pack|--exec=program --no-verify --mirror@destroy --all --tags "
    "--prune@destroy ~[+:].+@destroy",
    "git fetch|ls-remote": r"@query local* ^(?![\w-]+$).*@unknown ~.+:.+@unknown --upload-pack=program "
    r"-f|--force@unknown "
    "-p|--prune --depth= --all -t|--tags --no-tags -q|--quiet -v|--verbose --unshallow --dry-run --heads --refs",
    "git pull": r"@edit local* ^(?![\w-]+$).*@unknown ~.+:.+@unknown --upload-pack=program -f|--force@unknown "
    r"-p|--prune "
    "--rebase=? -r --no-rebase --ff-only --no-edit --autostash --depth= -q|--quiet --tags",
    "git clone": "maybe write -u|--upload-pack=program -c|--config=config --template=program -b|--branch= --depth= "
    "-o|--origin= --filter= -j|--jobs=",
}
