"""All that the engine knows about particular commands. Data only: to add a command, add a line.

A key names commands, with commas between; `git push` is a subcommand and `git *` any that is not listed. An entry has:

ROLE      The next operand. `ROLE*` takes all those left over. With no roles, a subcommand has its parent's.
-a|--all  An option and its synonyms. `=ROLE` gives it a value (`=` alone is text), `=?ROLE` one that must be attached,
          and `>ROLE` changes the role of the repeated operands (`>files`: it replaces the script or the destination).
:trait    See below.

Roles of files:
  read, write, remove   known uses; `destination` is a write that may be into a folder
  output                a write that makes a reader write, so it is judged as a `write` call too; `rewrite` reads first
  any                   may be read or written, if it looks like a path or exists: the role in an unknown command
  maybe                 read, if it is plainly a path or exists, as a git revision is not; changed: also written
  local                 like any, if it is plainly a path or exists; otherwise the name of a package or a service
  folder                read, and where the rest of the command runs
  archive, unpacked     tar's file, written if it packs, and its folder, written if it unpacks; otherwise they are read
  glob                  the file glob of a search;   source: a script that is read;   linked: a link's target
  data, url, operand    a file only in the form `@FILE`, `file://PATH`, or dd's `if=` and `of=`
  lines                 git's `RANGE:FILE`
  input, query          read, unless it is awk's `NAME=VALUE` or a yq expression
Other roles:
  text, script          never a file;   sed: a sed script, which may name files or run commands
  name, unset           a variable that is set or unset;   setting: `NAME=VALUE`;   config: a git or ssh setting
  command               the rest is a command;   commandline: the rest, joined, is shell code;   code: shell code
  alias                 `NAME=CODE`, which ask and deny rules see
  program               picks a program to run, which is at least ask

Traits:
  free         needs no allow rule                  wrapper   needs none either: it is judged by what it runs
  runner       its own rule decides for what it runs; remote: the same, and the files are elsewhere
               (a command that runs another and has none of these three needs both verdicts)
  shell        runs a script, `-c` text or its input   inline   what it runs acts on the same shell
  assigns      takes `NAME=VALUE` before the command   prints   with nothing to do, it prints the environment
  ordered      options end at the first operand        literal  has no options;   long: options have one dash
  subcommands  has them, if only `optional` ones, and they inherit its options unless it is also `separate`
  here         works on the current folder by default  interactive: with no command, it starts a shell
  builtin      affects what is known of the shell      patches  applies Codex's patches;   foreign: not bash's syntax
  exact        a grant is for the exact command        interpreter: the same, and it runs any code it is given
  bundles      its first word may be option letters without a dash
  guarded      denied: it would let an agent approve for itself
"""

TEXT_OPTIONS = (
    "--message= --title= --body= --description= --subject= --comment= --notes= --reason= --label= --query= --format= "
    "--grep= --regex= --regexp= --exclude= --exclude-dir= --ignore-pattern= --header= --endpoint= --route="
)

_GREP = (
    ":here script read* -e|--regexp=>files -f|--file=read>files -A|--after-context= -B|--before-context= -C|--context= "
    "-m|--max-count= -i|--ignore-case -v|--invert-match -l|--files-with-matches -n|--line-number -F|--fixed-strings "
    "--color=? --colour=? "
)
_SHELL = (
    ":shell :ordered :interpreter read any* -c|--command -s --emulate= "
    "-o|+o= -O|+O= +e +x +u +v --rcfile|--init-file=program"
)
_TEST = (
    ":free :builtin :long text* -e=read -f=read -d=read -r=read -w=read -x=read -s=read -L=read -h=read -p=read "
    "-S=read -b=read -c=read -nt=read -ot=read -ef=read"
)
_GIT_LOG = (
    "maybe* --output=output -O=read -S= -G= -L=lines -n|--max-count= --author= --committer= --since|--after= "
    "--until|--before= --pretty=? --date= --diff-filter= -I= --word-diff-regex= --src-prefix= --dst-prefix= -p|--patch"
)
_UV_RUN = (
    ":runner :interpreter command -w|--with= --with-editable=read --with-requirements=read -p|--python= --from= "
    "--extra= --group= --only-group= --no-group= --package= --env-file=read --index= --index-url= -m|--module "
    "--frozen --locked --no-sync --no-project --isolated --all-extras --dev --no-dev -q|--quiet"
)
_NPX = ":runner :interpreter command -p|--package= -c|--call=code -y|--yes --no-install -w|--workspace="
_RUNS = ":runner :interpreter command"
_CONTAINER_EXEC = (
    ":remote :exact text command -e|--env=data --env-file=read -u|--user= -w|--workdir= -i|--interactive -t|--tty -T "
    "-d|--detach"
)
_CONTAINER_RUN = (
    f"{_CONTAINER_EXEC} -v|--volume=any --mount=any -p|--publish= --name= --network|--net= --entrypoint= --platform= "
    "-l|--label= -h|--hostname= -m|--memory= --cpus= --gpus= --restart= --add-host= --cap-add= --device=any --tmpfs= "
    "--pull= --cidfile=write --rm --init --privileged"
)
_COMPOSE = ":subcommands -f|--file=read -p|--project-name= --env-file=read --profile= --project-directory=read"
_KUBECTL = (
    ":subcommands local* -n|--namespace= --context= --cluster= --kubeconfig=read -f|--filename=maybe "
    "--values=read --from-file=maybe --from-env-file=read -o|--output= "
    "-l|--selector= -c|--container= --raw= -p|--patch= -A|--all-namespaces"
)
_FORGE = (
    ":subcommands maybe* -R|--repo= -t|--title= -b|--body= -m|--message= -d|--description=? -q|--jq= --json= "
    "--template= -S|--search= -F|--body-file=read --notes-file=read -D|--dir=write -O|--output=write"
)
_FORGE_API = ":exact text* -X|--method= -H|--header= -f|--raw-field= -F|--field=data --input=read"

COMMANDS = {
    "*": "any* -f|--force -y|--yes -r|-R|--recursive",
    # The shell's own.
    "true,false,:,wait,shift,break,continue": ":free :literal text*",
    "exit,return": ":free :builtin :literal text*",
    "test,[,[[": _TEST,
    "cd": ":free :builtin read",
    "pushd,popd": ":builtin read",
    "set": ":free :prints :literal text*",
    "export": ":free :prints setting*",
    "local": ":free setting* -n>program",
    "declare,typeset,readonly": "setting* -n>program",
    "unset": ":free unset*",
    "read": ":free name* -a=name -d= -i= -n= -N= -p= -t= -u=",
    "mapfile,readarray": "name* -d= -n= -O= -s= -u= -c= -C=program",
    "getopts": ":literal text name text*",
    "printf": ":ordered text* -v=name",
    "echo,expr,yes": ":literal text*",
    "let": ":builtin :literal text*",
    "source,.": ":shell :ordered :interpreter read any*",
    "eval": ":wrapper :inline :exact commandline",
    "trap": ":exact :ordered code text*",
    "alias": ":runner :exact alias*",
    "hash": "text* -p=program",
    "enable": "text* -f=program",
    # Wrappers.
    "command": ":wrapper :inline :exact command -v|-V -p",
    "builtin,noglob,nocorrect": ":wrapper :inline :exact command",
    "exec": ":wrapper :builtin :exact command -a= -c -l",
    "time": ":wrapper :inline :assigns :exact command -f|--format= -o|--output=output -p -v -a -l",
    "timeout,gtimeout": ":wrapper :exact text command -s|--signal= -k|--kill-after= --foreground --preserve-status -v",
    "nice": ":wrapper :exact command -n|--adjustment=",
    "nohup,coproc": ":wrapper :exact command",
    "stdbuf": ":wrapper :exact command -i|--input= -o|--output= -e|--error=",
    "env": ":wrapper :assigns :prints :exact command -u|--unset=unset -C|--chdir=folder -S|--split-string=>command "
    "-a|--argv0= -P=program -|-i|--ignore-environment -0 -v",
    "xargs,gxargs": ":wrapper :exact command -I|-J= -i|--replace=? -n|--max-args= -P|--max-procs= -L= -l|--max-lines=? "
    "-s|--max-chars= -d|--delimiter= -E= -e|--eof=? -R= -S= -a|--arg-file=read --process-slot-var=name -0|--null "
    "-r|--no-run-if-empty -t -p -x -o",
    "sh,bash,dash,zsh,ksh,ash,mksh,rbash": _SHELL,
    "fish,csh,tcsh": f"{_SHELL} :foreign",
    "sudo,doas": ":assigns :interactive :exact command -u|--user= -g|--group= -h|--host= -p|--prompt= -r|--role= "
    "-C|--close-from= -t|--type= -T|--command-timeout= -U|--other-user= -R|--chroot=folder -D|--chdir=folder "
    "-s|--shell -i|--login -E|--preserve-env -n -H -S -k -b -A",
    "su,runuser": ":interactive :exact text* -c|--command=code -s|--shell=program -g|--group= -u|--user= -->command",
    "pkexec,setsid,unbuffer,chronic,busybox,toybox,fakeroot,torsocks": ":exact command",
    "valgrind,nsenter,unshare,firejail,systemd-run,sandbox-exec,setpriv,prlimit,numactl": ":exact command",
    "ssh-agent,dbus-run-session,eatmydata,rlwrap": ":exact command",
    "caffeinate,arch,proxychains,proxychains4,sshpass": ":exact command -t= -w= -f=read -p=",
    "ionice": ":exact command -c|--class= -n|--classdata= -p=",
    "taskset,chrt,repeat,gosu,su-exec,faketime": ":exact text command",
    "chroot": ":interactive :exact read command",
    "flock": ":exact any command -c|--command=code -w|--timeout|--wait= -E=",
    "watch": ":exact commandline -n|--interval= -d|--differences=?",
    "strace,ltrace": ":exact command -e= -o=write -p= -s= -u= -E=setting -P=",
    "xvfb-run": ":exact command -s|--server-args= -n|--server-num= -e=write -f=write -a",
    "script": ":interactive :exact write any* -c|--command=code",
    "parallel,rust-parallel": ":interactive :exact commandline -j|--jobs|-P= -n= -N= -L= -I= -S= -a|--arg-file=read "
    "-d= --colsep= --joblog=write",
    "entr": ":exact commandline",
    "watchexec": ":exact commandline -e|--exts= -w|--watch=read -i|--ignore= -f|--filter= -r|--restart",
    "hyperfine": ":exact code* -w|--warmup= -r|--runs= -p|--prepare=code -s|--setup=code -c|--cleanup=code -n= "
    "-L=text,text",
    "find,gfind": ":here :long read* -name|-iname=glob -path|-ipath|-wholename=glob -regex= -iregex= -lname= -type= "
    "-maxdepth= "
    "-mindepth= -mtime= -mmin= -atime= -amin= -ctime= -cmin= -size= -perm= -user= -group= -uid= -gid= -links= -inum= "
    "-fstype= -regextype= -printf= -newermt= -newer=read -samefile=read -files0-from=read -delete>output "
    "-fprint|-fprint0|-fls=output -fprintf=output,text -exec=command -execdir=command -ok=command -okdir=command",
    "fd,fdfind": ":here glob read* -x|--exec=command -X|--exec-batch=command -e|--extension= -t|--type= -E|--exclude= "
    "-d|--max-depth= -S|--size= --changed-within= --base-directory=folder --search-path=read",
    # Runners and package managers.
    "uv": ":subcommands --directory=folder --project=read --cache-dir=write --config-file=read --color=",
    "uv run,uvx,uv tool run": _UV_RUN,
    "uv tool,uv python": ":subcommands",
    "uv pip": ":subcommands -r|--requirement=read -t|--target=write",
    "poetry,pipenv,pdm,hatch,rye,pixi,pipx,bundle,rbenv,pyenv,asdf,direnv,mise,conda,mamba,micromamba": ":subcommands "
    "-C|--directory=folder",
    "poetry run,pipenv run,pdm run,hatch run,rye run,pixi run,bundle exec,rbenv exec,pyenv exec,asdf exec": _RUNS,
    "pipx run": f"{_RUNS} --spec= --python=",
    "conda run,mamba run,micromamba run": f"{_RUNS} -n|--name= -p|--prefix=read --cwd=folder",
    "direnv exec": ":runner :interpreter read command",
    "mise exec,mise x,dotenv,doppler,op,aws-vault,infisical": ":runner :exact any* -->command",
    "cross-env": f"{_RUNS} :assigns",
    "rtk,xcrun,corepack,volta run,fnm exec,stack exec,cabal exec,opam exec": _RUNS,
    "volta,fnm,stack,cabal,opam,nix": ":subcommands",
    "rustup run": ":runner :interpreter text command",
    "nix develop,nix shell": ":runner :exact local* -c|--command=>command",
    "nix-shell": ":runner :exact local* --run|--command=code",
    "screen": ":runner :exact command -S= -p= -t= -d -m",
    "npx,bunx,pnpx,npm exec,npm x,pnpm exec,pnpm dlx,yarn exec,yarn dlx,bun x": _NPX,
    "npm": ":subcommands --prefix=folder -w|--workspace= --registry= --loglevel= -g|--global -f|--force -D|--save-dev "
    "-y|--yes -s|--silent --script-shell=program",
    "pnpm": ":subcommands -C|--dir=folder -F|--filter= -r|--recursive -w|--workspace-root -g|--global -D|--save-dev",
    "yarn,bun": ":subcommands --cwd=folder --filter= -g|--global -e|--eval=",
    "npm run,pnpm run,yarn run,bun run,deno,go mod,go tool": ":subcommands",
    "deno run,deno eval,go run": ":interpreter",
    "pip": ":subcommands -r|--requirement=read -c|--constraint=read -e|--editable=maybe -t|--target=write "
    "-i|--index-url= -U|--upgrade -q|--quiet",
    "cargo": ":subcommands -C=folder --manifest-path=read -p|--package= --features= --target= --config=config "
    "-q|--quiet",
    "go": ":subcommands :long -C=folder -run= -bench= -skip= -tags= -ldflags= -o=write -exec=program -toolexec=program",
    "make,gmake": "any* -C|--directory=folder -f|--file|--makefile=read -n|--dry-run -k -s -B",
    "npm install,npm i,npm uninstall,npm view,pnpm add,pnpm remove,yarn add,yarn remove,bun add,uv add,uv remove,"
    "pip install,pip uninstall,pip show,uv pip install,poetry add,cargo add,cargo install,go get": "local*",
    "dotnet,just,mvn,gradle,composer": ":subcommands",
    "brew,apt,apt-get,dnf,yum,apk,gem,rustup,systemctl,launchctl": ":subcommands local* "
    "-y|--yes|--assume-yes -f|--force",
    # Interpreters.
    "python,pypy": ":runner :interpreter :ordered read any* -c=>any -m=>command -W= -X=",
    "node,tsx,ts-node": ":interpreter :ordered read any* -e|--eval=>text -p|--print=>text -r|--require=maybe",
    "perl,ruby": ":interpreter :ordered source any* -e=>files -E=>files -i=?>rewrite -I=read -M=? -m=? -F=? -r=?",
    "php,lua,rscript,osascript,pwsh,julia": ":interpreter any* -e= -r= -c=",
    "awk,gawk,mawk,nawk": ":interpreter script input* -F|--field-separator= -v|--assign= -f|--file=read>files "
    "-e|--source=>files -i|--include=>rewrite",
    "sed,gsed": "sed read* -e|--expression=sed>files -f|--file=read>files -i|--in-place=?>rewrite -I=?>rewrite "
    "-n|--quiet|--silent -E|-r|--regexp-extended -l|--line-length=",
    "sqlite3,duckdb": ":interpreter :long any text* -cmd= -init=read -separator=",
    "psql,mysql": ":interpreter text* -c|--command= -e|--execute= -f|--file=read -o|--output=write -d= -h= -U= -u=",
    # Readers.
    "cat,tac,rev,wc,less,more,bat,stat,readlink,realpath,md5sum,sha1sum,sha256sum,sha512sum,shasum,cksum,cmp,comm,"
    "strings,zcat,bzcat,xzcat,df,expand,lsattr,ldd,nm,objdump,cloc,tokei,shellcheck": "read* --printf= "
    "--files0-from=read",
    "head,tail": "read* -n|--lines= -c|--bytes= -f|--follow -s=",
    "ls,eza,exa": ":here read* -I|--ignore= --hide= -w|--width= -a|--all -R|--recursive --color=? --time-style=",
    "tree": ":here read* -L= -I= -P=glob -o=output",
    "du": ":here read* -d|--max-depth= -B= -t= -X|--exclude-from=read",
    "file": "read* -f|--files-from=read -m=read -F=",
    "diff,colordiff,sdiff": "read* -x|--exclude= -X|--exclude-from=read -I= -U= -L= -F= -W= --diff-program=program",
    "cut": "read* -d|--delimiter= -f|--fields= -c|--characters= -b|--bytes= --output-delimiter=",
    "paste,nl,fold,fmt,pr": "read* -d|--delimiters= -w|--width=",
    "column": "read* -s|--separator= -o|--output-separator= -c= -N=",
    "join": "read* -t= -1= -2= -j= -o= -e= -a= -v=",
    "od,hexdump": "read* -A= -t= -N= -j= -n= -s= -e=",
    "xxd": "read output -l= -s= -c= -g=",
    "base64,iconv,shuf": "maybe* -o|--output=output -w= -f= -t= -n=",
    "sort": "read* -o|--output=output -k|--key= -t|--field-separator= -S= -T=write --compress-program=program "
    "--files0-from=read -r|--reverse -n|--numeric-sort -u|--unique",
    "uniq": "read output -f= -s= -w= -c|--count",
    "grep,egrep,fgrep,zgrep,ggrep": f"{_GREP} -r|-R|--recursive -E|--extended-regexp --include=glob -d= -D= "
    "--exclude-from=read",
    "rg": f"{_GREP} -g|--glob|--iglob=glob -t|--type= -T|--type-not= -j|--threads= -M|--max-columns= -r|--replace= "
    "-E|--encoding= -d|--max-depth= --type-add= --sort= --max-filesize= --ignore-file=read --files>files --pre=program "
    "--pre-glob= --hostname-bin=program",
    "ag,ack": f"{_GREP} -G= --ignore= --ignore-dir= --pager=program",
    "jq": "script read* -f|--from-file=read>files --arg=text,text --argjson=text,text --slurpfile=text,read "
    "--rawfile=text,read --indent= -L=read --args>text --jsonargs>text",
    "yq e,yq eval,yq ea,yq eval-all": "query read*",
    "yq": ":subcommands :optional query read* -i|--inplace|--in-place>rewrite -o|--output-format= -p= -I= "
    "--from-file=read",
    "tr,seq,sleep,pwd,whoami,id,uname,hostname,which,type,whereis,basename,dirname,printenv,ps,pgrep,uptime,free,nproc,"
    "dig,host,nslookup,ping,tput,clear,umask,ulimit,shopt,jobs,history,locale,getent,bc,cal,logger": "text*",
    "date": "text* -d|--date= -f|--file=read -r|--reference=maybe",
    "man": "text* -P|--pager=program -H|--html=?program -l>read",
    # Writers.
    "rm,rmdir,unlink,shred,trash,trash-put": ":exact remove* -r|-R|--recursive -f|--force -d|--dir -v|--verbose -i",
    "mv": ":exact remove* destination -t|--target-directory=destination>files -S|--suffix= -f|--force -n|--no-clobber",
    "cp": "read* destination -t|--target-directory=destination>files -S|--suffix= -r|-R|--recursive -f|--force "
    "-a|--archive",
    "ln": ":exact linked* destination -t|--target-directory=destination>files -s|--symbolic -f|--force",
    "install": "read* destination -t|--target-directory=destination>files -m|--mode= -o= -g= -d|--directory>write "
    "--strip-program=program",
    "mkdir": ":builtin write* -m|--mode= -p|--parents",
    "mkfifo": "write* -m|--mode= -p|--parents",
    "touch": "write* -d|--date= -t= -r|--reference=read",
    "tee,sponge": "write* -a|--append",
    "truncate": ":exact write* -s|--size= -r|--reference=read",
    "mktemp": "local* -p=write --tmpdir=?write",
    "chmod,chown,chgrp": ":exact script write* -R|--recursive -f|--silent --reference=read>files -x|-w|-r>files",
    "dd": ":exact :literal operand*",
    "sd": "text text rewrite* -f|--flags= -n= -p|--preview>read",
    "tar,gtar,bsdtar": ":bundles :exact read* -f|--file=archive -C|--directory=unpacked -x|--extract|--get>write "
    "-c|--create -r|-u|-A|--append|--update|--catenate|--concatenate --delete --remove-files>remove "
    "-T|--files-from=read -X|--exclude-from=read -g|--listed-incremental=write --index-file=write "
    "--one-top-level=?write -b= --strip-components= --transform= -I|--use-compress-program=program "
    "--to-command=program --checkpoint=? --checkpoint-action=program --rsh-command=program -F|--info-script=program",
    "zip": ":exact write read* -m|--move>remove -O|--out=write -x= -P= -TT|--unzip-command=program",
    "unzip": ":exact read changed* -d=write -x= -P=",
    "rsync": ":exact maybe* destination -e|--rsh=program --rsync-path= -f|--filter= --include= --files-from=read "
    "--exclude-from=read -r|--recursive -a|--archive -n|--dry-run --delete --remove-source-files>remove",
    "scp": ":exact maybe* destination -i=read -F=read -P= -o=config -S=program -J= -r",
    "kill,pkill,killall,shutdown,reboot,halt,poweroff": ":exact text* -9|-KILL|-SIGKILL -f|--full",
    "mkfs,fdisk,parted,wipefs,mount,umount,crontab,patch": ":exact any*",
    "apply_patch,applypatch": ":patches :exact text*",
    # The network.
    "curl": ":exact url* -o|--output=output --output-dir=write -T|--upload-file=read -K|--config=read "
    "-d|--data|--data-binary|--data-ascii|--data-urlencode|--json=data --data-raw= -F|--form=data -H|--header=data "
    "-X|--request= -u|--user= -A|--user-agent= -e|--referer= -w|--write-out=data -m|--max-time= -x|--proxy= -r= "
    "-b|--cookie=maybe -c|--cookie-jar=output -D|--dump-header=output -E|--cert=read --key=read --cacert=read "
    "--netrc-file=read --unix-socket=any --url=url -k|--insecure -L|--location -s|--silent -f|--fail -O|--remote-name",
    "wget": ":exact url* -O|--output-document=output -o|--output-file=output -P|--directory-prefix=write "
    "-i|--input-file=read --post-file=read --body-file=read --post-data= -U= -t= -T= --use-askpass=program",
    "http,https,xh": ":exact data* -o|--output=output",
    "ssh": ":remote :exact text commandline -i=read -F=read -o=config -p= -l= -L= -R= -D= -J= -b= -c= -E=write -S= "
    "-O= -W=",
    "adb": ":subcommands -s=",
    "adb shell": ":remote :exact commandline",
    "gh,glab": _FORGE,
    "gh *,glab *": ":subcommands",
    "gh pr,gh issue,gh run,glab mr,glab issue": ":subcommands local*",
    "gh api,glab api": _FORGE_API,
    "aws,gcloud,az": ":subcommands any* --profile= --region= --project= --output= --name= --names= --path= --prefix= "
    "--key= --log-group-name= --log-group-name-prefix= --secret-id= --scope= --ids= --filter=",
    "aws *,gcloud *,az *": ":subcommands",
    "gh * delete,glab * delete,aws * rm,aws * rb,gcloud * delete,az * delete": ":exact",
    "aws logs,aws ssm": ":subcommands data*",
    "claude,codex,gemini,opencode": ":exact any* -p|--print|--prompt=",
    "docker,podman": ":subcommands :separate -H|--host= -c|--context= --config=read -l|--log-level=",
    "docker *,podman *": "any* -f|--force -a|--all --filter=",
    "docker logs,docker pull,docker push,docker start,docker stop,docker restart,docker inspect": "text* -f",
    "docker build,podman build": "maybe* -f|--file=read -t|--tag= --build-arg= --target= -o|--output=any",
    "docker container,docker image,docker volume,docker network,docker system": ":subcommands -f|--force -a|--all",
    "docker rm,docker rmi,docker volume rm,docker volume prune,docker system prune": ":exact text* -f|--force",
    "docker compose,docker-compose,podman compose": _COMPOSE,
    "docker compose *,docker-compose *": "local* -f|--follow|--force -v|--volumes -d|--detach",
    "docker exec,podman exec,docker container exec,docker compose exec,docker-compose exec": _CONTAINER_EXEC,
    "docker run,podman run,docker container run,docker compose run,docker-compose run": _CONTAINER_RUN,
    "kubectl,oc,helm": _KUBECTL,
    "kubectl logs,oc logs": "text* -f|--follow -p|--previous",
    "kubectl exec,oc exec,kubectl run": ":remote :exact text* -->command",
    "kubectl delete,oc delete,helm uninstall,terraform destroy,terraform apply,tofu destroy,tofu apply": ":exact",
    "terraform,tofu": ":subcommands :long -chdir=folder -var= -var-file=read -target= -out=write",
    # Tests and linters.
    "pytest,py.test": "maybe* -k= -m= -p= -W= -n= -o= -c=read --deselect= --ignore= --junitxml=write --basetemp=write",
    "mypy,pyright,flake8,pylint": "maybe* -m= -p= -c=",
    "jest,vitest,mocha,playwright": "any* -t|--testNamePattern= -g|--grep= --testPathPattern=",
    "ruff": ":subcommands any* --select= --ignore=",
    "tmux": ":subcommands :separate :exact :runner -L= -S=any -f=read -c=code",
    "tmux *": ":exact text*",
    "tmux new,tmux new-session,tmux new-window,tmux neww,tmux split-window,tmux splitw,tmux run-shell,tmux run,"
    "tmux respawn-pane": ":runner :exact commandline -s= -n= -t= -c=folder -e=setting -x= -y= -l= -F=",
    # git.
    "git": ":subcommands :separate -C=folder -c=config --config-env=program --exec-path=?program --git-dir=read "
    "--work-tree=read --namespace= -P|--no-pager -p|--paginate --bare --no-optional-locks --literal-pathspecs",
    "git *": "changed* -f|--force -m|--message= -q|--quiet -v|--verbose --output=output",
    "git status,git rev-parse,git ls-files,git ls-tree,git cat-file,git describe,git merge-base,git check-ignore,"
    "git show-ref,git for-each-ref,git name-rev": "maybe* -x|--exclude= -X|--exclude-from=read",
    "git log,git diff,git show,git shortlog,git whatchanged,git rev-list,git diff-tree,git range-diff": _GIT_LOG,
    "git blame,git annotate": "maybe* -L= --contents=read",
    "git grep": f"{_GREP.replace('read*', 'maybe*')} -O|--open-files-in-pager=?program",
    "git add,git stage": "maybe* -A|--all -f|--force -u|--update -p|--patch -n|--dry-run --pathspec-from-file=read",
    "git commit": "maybe* -m|--message= -F|--file=read -t|--template=read -n|--no-verify -a|--all -C= -c= --author= "
    "--date= --trailer= --fixup= --amend --no-edit -S|--gpg-sign=? -s|--signoff -u=?",
    "git push": "text* -f|--force --force-with-lease=? -d|--delete -u|--set-upstream -n|--dry-run -o|--push-option= "
    "--receive-pack|--exec=program --no-verify --mirror --all --tags --prune",
    "git fetch,git pull,git ls-remote": "local* --upload-pack=program -f|--force -p|--prune -r|--rebase=? --depth=",
    "git clone": "maybe write -u|--upload-pack=program -c|--config=config --template=program -b|--branch= --depth= "
    "-o|--origin= --filter= -j|--jobs=",
    "git checkout": "changed* -b= -B= -f|--force -p|--patch -t|--track",
    "git switch": "text* -c|--create= -C|--force-create= -f|--force|--discard-changes",
    "git restore": ":exact write* -s|--source= -S|--staged -W|--worktree",
    "git reset": ":exact maybe* --hard --soft --mixed --merge --keep",
    "git clean": ":exact write* -f|--force -n|--dry-run -e|--exclude= -d -x -X",
    "git rm": ":exact remove* -f|--force -r --cached>read",
    "git mv": "remove* destination -f|--force",
    "git branch": "text* -d|--delete -f|--force -D -m|--move -M -a|--all -r|--remotes -l|--list -u|--set-upstream-to=",
    "git tag": "text* -m|--message= -F|--file=read -d|--delete -f|--force -a|--annotate -l|--list",
    "git merge,git cherry-pick,git revert": "text* -m|--message= -F|--file=read -s|--strategy= -X= --no-verify",
    "git rebase": "text* -x|--exec=code -i|--interactive --onto= -s= -X=",
    "git config": ":exact text* -f|--file=any --global",
    "git difftool,git mergetool": "maybe* -x|--extcmd=program -t|--tool=",
    "git filter-branch": ":exact text* --tree-filter=code --index-filter=code --msg-filter=code --env-filter=code",
    "git stash,git remote,git worktree,git submodule,git bisect,git reflog,git notes": ":subcommands changed* "
    "-m|--message= -f|--force -u|--include-untracked -b= --output=output",
    "git submodule foreach": ":exact commandline",
    "git bisect run": ":exact command",
    # The product itself.
    "permission-system,permission_system": ":subcommands :exact text*",
    "permission-system *,permission_system *": ":guarded",
    "permission-system check,permission-system plugins,permission_system check,permission_system plugins": "text*",
    "permission-system lint,permission_system lint": "read*",
    "permission-system exec,permission_system exec": ":wrapper :exact command --agent= --policy=read",
}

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
    r"|(?!\w*NO_)\w*(PAGER|EDITOR)|VISUAL|BROWSER"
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
