"""System package managers, services, processes, disks and terminals."""

COMMANDS = {
    "screen": ":runner :exact command -S= -p= -t= -d -m",
    "brew,apt,apt-get,dnf,yum,apk,gem,rustup,systemctl,launchctl": ":subcommands local* "
    "-y|--yes|--assume-yes -f|--force",
    "kill,pkill,killall,shutdown,reboot,halt,poweroff": ":exact text* -9|-KILL|-SIGKILL -f|--full",
    "mkfs,fdisk,parted,wipefs,mount,umount,crontab": ":exact any*",
    "adb": ":subcommands -s=",
    "adb shell": ":remote :exact commandline",
    "claude,codex,gemini,opencode": ":exact any* -p|--print|--prompt=",
    "tmux": ":subcommands :separate :exact :runner -L= -S=any -f=read -c=code",
    "tmux *": ":exact text*",
    "tmux new,tmux new-session,tmux new-window,tmux neww,tmux split-window,tmux splitw,tmux run-shell,tmux run,"
    "tmux respawn-pane": ":runner :exact commandline -s= -n= -t= -c=folder -e=setting -x= -y= -l= -F=",
}
