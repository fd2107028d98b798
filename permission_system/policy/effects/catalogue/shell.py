"""The shell's own commands, shells, commands that wrap another, and this product."""

_SHELL = (
    "@run :shell :ordered :interpreter :standalone read any* -c|--command@read -s --emulate=@unknown -l|--login "
    "-o|+o= -o~(?!pipefail$|errexit$|nounset$).*@unknown -O|+O=@unknown -e|+e -x|+x -u|+u -v|+v -n@read "
    "--noprofile --norc --rcfile|--init-file=program"
)
_TEST = (
    "@read :free :builtin :long :inert :standalone text* -e=named -f=named -d=named -r=named -w=named -x=named "
    "-s=named -L=named -h=named -p=named -S=named -b=named -c=named -nt=named -ot=named -ef=named"
)
_WRAPS = "@read :wrapper :standalone :exact"

COMMANDS = {
    "*": "any* -f|--force -y|--yes -r|-R|--recursive",
    "true,false,:": "@read :free :literal :inert :standalone text*",
    "wait,shift,break,continue": r"@read :free :literal :inert :standalone text* ~(?!%?\d+$|\$[!?]$).*@unknown",
    "exit,return": r"@read :free :builtin :literal :inert :standalone text* ~(?!\d+$|\$\?$).*@unknown",
    "test,[,[[": _TEST,
    "cd": "@read :free :builtin :standalone named -L -P",
    "pushd,popd": r"@read :builtin :standalone named ~\+\d+@unknown",
    # Other options change how later words are read, and not alike in every shell.
    "set": "@read :free :prints :literal :standalone text* "
    "~(?![-+][euxvo]+$|pipefail$|errexit$|nounset$|xtrace$).*@unknown",
    "export": "@read :free :prints :standalone setting*",
    "local": "@read 0@unknown :free :standalone setting* -n>program -r ~[^=]*@unknown",
    "declare,typeset,readonly": "setting* -n>program",
    "unset": "@read :free :standalone unset* -v -f",
    "read": "@read :free :standalone name* -a=name -d= -i= -n= -N= -p= -t=@unknown -u= -r -s",
    "mapfile,readarray": "name* -d= -n= -O= -s= -u= -c= -C=program",
    "getopts": ":literal text name text*",
    "printf": "@read :ordered :inert :standalone text* -v=name",
    "echo,expr,yes": "@read :literal :inert :standalone text*",
    "let": ":builtin :literal text*",
    "source,.": "@run :shell :ordered :interpreter handed any*",
    "eval": f"{_WRAPS} :inline commandline",
    "trap": ":exact :ordered code text*",
    "alias": ":runner :exact alias*",
    "hash": "text* -p=program",
    "enable": "text* -f=program",
    "pwd,type,dirs,jobs,times": "@read :standalone text* -L -P -a -t -p -l -v -f",
    "umask,ulimit": "0@read text* -S -H -a -n -s -u -c",
    "shopt,history": "text*",
    # Wrappers.
    "command": f"{_WRAPS} :inline command -v|-V -p",
    "builtin": f"{_WRAPS} :inline command",
    "noglob,nocorrect": f"{_WRAPS} :inline command",
    "exec": f"{_WRAPS} :builtin command -a=@unknown -c -l",
    "time": f"{_WRAPS} :inline :assigns command -f|--format= -o|--output=output -p -v -a -l",
    "timeout,gtimeout": f"{_WRAPS} text command -s|--signal= -k|--kill-after= --foreground --preserve-status -v",
    "nice": f"{_WRAPS} command -n|--adjustment= -#",
    "nohup": f"{_WRAPS} command",
    "coproc": ":wrapper :exact command",
    "stdbuf": f"{_WRAPS} command -i|--input= -o|--output= -e|--error=",
    "env": f"{_WRAPS} :assigns :prints command -u|--unset=unset -C|--chdir=folder -S|--split-string=>command "
    "-a|--argv0=@unknown -P=program -|-i|--ignore-environment -0 -v@unknown",
    "xargs,gxargs": f"{_WRAPS} command -I|-J= -i|--replace=? -n|--max-args= -P|--max-procs= -L= -l|--max-lines=? "
    "-s|--max-chars= -d|--delimiter= -E= -e|--eof=? -R= -S= -a|--arg-file=read --process-slot-var=name -0|--null "
    "-r|--no-run-if-empty -t -p -x -o",
    "sh,bash,dash,zsh,ksh,ash,mksh,rbash": _SHELL,
    "fish,csh,tcsh": f"{_SHELL.replace('@read', '')} :foreign",
    "sudo,doas": ":assigns :interactive :exact command -u|--user= -g|--group= -h|--host= -p|--prompt= -r|--role= "
    "-C|--close-from= -t|--type= -T|--command-timeout= -U|--other-user= -R|--chroot=folder -D|--chdir=folder "
    "-s|--shell -i|--login -E|--preserve-env -n -H -S -k -b -A",
    "su,runuser": ":interactive :exact text* -c|--command=code -s|--shell=program -g|--group= -u|--user= -->command",
    "pkexec,setsid,unbuffer,chronic,busybox,toybox,fakeroot,torsocks": ":exact command",
    "valgrind,nsenter,unshare,firejail,systemd-run,sandbox-exec,setpriv,prlimit,numactl": ":exact command",
    "ssh-agent,dbus-run-session,eatmydata,rlwrap": ":exact command",
    "caffeinate,proxychains,proxychains4,sshpass": ":exact command -t= -w= -f=read -p=",
    "arch": "@read :exact command -t= -w= -f=read -p= -arm64 -x86_64",
    "ionice": ":exact command -c|--class= -n|--classdata= -p=",
    "taskset,chrt,repeat,gosu,su-exec,faketime": ":exact text command",
    "chroot": ":interactive :exact read command",
    "flock": ":exact any command -c|--command=code -w|--timeout|--wait= -E=",
    "watch": "@read :standalone :exact commandline -n|--interval= -d|--differences=?",
    "strace,ltrace": ":exact command -e= -o=write -p= -s= -u= -E=setting -P=",
    "xvfb-run": "@run :exact command -s|--server-args= -n|--server-num= -e=write -f=write -a",
    "script": ":interactive :exact write any* -c|--command=code",
    "parallel,rust-parallel": ":interactive :exact commandline -j|--jobs|-P= -n= -N= -L= -I= -S= -a|--arg-file=read "
    "-d= --colsep= --joblog=write",
    "entr": ":exact commandline",
    "watchexec": ":exact commandline -e|--exts= -w|--watch=read -i|--ignore= -f|--filter= -r|--restart",
    "hyperfine": "@run :exact code* -w|--warmup= -r|--runs= -p|--prepare=code -s|--setup=code -c|--cleanup=code -n= "
    "-L=text,text",
    # The product itself.
    "permission-system,permission_system": ":subcommands :exact text*",
    "permission-system|permission_system *": ":guarded",
    "permission-system|permission_system check": "@read text* --tool= --input= --agent= --cwd=named --policy=read "
    "--json",
    "permission-system|permission_system plugins": "@read text* --json",
    "permission-system|permission_system lint": "@read read*",
    "permission-system|permission_system exec": f"{_WRAPS} command --agent= --policy=read --inbox",
    "apply_patch,applypatch": "@edit :patches :standalone :exact text*",
}
