"""System package managers, services, processes, disks and terminals, on Linux and macOS."""

_PACKAGES = ":subcommands local* -y|--yes|--assume-yes -f|--force -q|--quiet"
_INSTALLS = "@install local*"
# A name with a slash or a suffix may be a file or an address, which the package manager loads.
_NOT_A_NAME = r"~.*([/:]|\.(rb|json|rpm)$).*@unknown"
_REPORTS = "@read :inert text*"

COMMANDS = {
    # Packages.
    "apt,apt-get,apt-cache,apt-mark,aptitude": f"{_PACKAGES} -o|--option=@unknown -c|--config-file=read@unknown "
    "-s|--simulate|--dry-run",
    "brew": f"{_PACKAGES} --prefix@read --cellar@read --repository@read",
    "dnf,yum,apk,zypper,snap,flatpak,port": _PACKAGES,
    "apt list|show|search|policy|depends|rdepends,apt-cache show|search|policy|depends|rdepends|madison|showpkg|"
    "pkgnames|stats,apt-mark showhold|showmanual|showauto": "@read text* --installed --upgradable -a|--all-versions "
    "-n|--names-only",
    "apt|apt-get|aptitude install|reinstall|update|upgrade|dist-upgrade|full-upgrade|build-dep,"
    "brew install|reinstall|update|upgrade|tap|bundle|fetch,dnf|yum|zypper install|reinstall|update|upgrade,"
    "apk add|update|upgrade,snap|flatpak|port install": _INSTALLS,
    "apt|apt-get|aptitude remove|purge|autoremove|autopurge,brew uninstall|remove|rm|autoremove,"
    "dnf|yum remove|erase|autoremove,flatpak|port uninstall": "@destroy :exact",
    "brew list|ls|leaves|deps|uses|desc|config|doctor|missing|commands|options|tap-info,apk info|list|search|policy,"
    "snap|flatpak list": f"@read text* {_NOT_A_NAME} --versions --formula --cask --tree --installed --json=? -1 -v",
    "brew info|abv|search|outdated,dnf|yum list|info|search|provides|repolist|check-update,zypper search|info,"
    "snap info|find": f"@query text* {_NOT_A_NAME} --json=? --formula --cask --desc --installed --available -v",
    "brew help": "@read text*",
    "brew services": ":subcommands 0@read",
    "brew services list|info": "@read text* --json",
    "dpkg,dpkg-query": "local* -l|--list@read -L|--listfiles@read -s|--status@read -S|--search@read -W|--show@read "
    "--get-selections@read --print-architecture@read -i|--install@install -r|--remove@destroy -P|--purge@destroy",
    "rpm": "local* -q|--query@read -a|--all -l|--list -i -f -e|--erase@destroy -U@install ~.*(%|://).*@unknown",
    "pacman,yay,paru": "local* -Q|--query@read -S|--sync@install -U|--upgrade@install -R|--remove@destroy -i -l -o -e "
    "-s -q -y -u --noconfirm --needed",
    "pkg-config,pkgconf": "@read text* --cflags --libs --modversion --exists --list-all --variable= --static",
    # Services and logs.
    "systemctl": ":subcommands 0@read local* --user --system --no-pager --no-legend -a|--all -l|--full -q|--quiet "
    "-t|--type= --state= --failed -n|--lines= -f|--force -H|--host=@unknown",
    # `show` and `cat` print a service's environment.
    "systemctl status|is-active|is-enabled|is-failed|is-system-running|list-units|list-unit-files|list-timers|"
    "list-sockets|list-jobs|list-dependencies|get-default": "@read text*",
    "systemctl poweroff|reboot|halt|kexec,shutdown,reboot,halt,poweroff": "@destroy :exact text*",
    "init,telinit": ":exact text* ^[06]@destroy",
    "launchctl": ":subcommands local* -f|--force",
    "launchctl list": "0@read text*",
    "journalctl": "@read text* -u|--unit= --user-unit= -n|--lines=? -f|--follow -e|--pager-end -x|--catalog "
    "-b|--boot=? -k|--dmesg -r|--reverse -p|--priority= -S|--since= -U|--until= -o|--output= -g|--grep= "
    "-t|--identifier= -q --no-pager --user --system --utc --list-boots --disk-usage --vacuum-time=@destroy "
    "--vacuum-size=@destroy --vacuum-files=@destroy",
    "dmesg": "@read text* -T|--ctime -H|--human -l|--level= -k -x -w|--follow -c|-C|--clear|--read-clear@destroy",
    "timedatectl,hostnamectl,localectl": "0@read text* ^status|show|list-.*@read --no-pager",
    "crontab": ":exact any* -l@read -r@destroy -u=",
    # Reports.
    "lscpu,lsblk,lsmem,lsusb,lsmod,lsb_release,vmstat,iostat,mpstat,pstree,sw_vers,vm_stat,hostinfo,system_profiler,"
    "ioreg,mdfind,lsipc,ipcs": _REPORTS,
    "findmnt,mdls": "@read named* -t= -o= -n -l -J -T=named -name= -raw",
    "lsof": "@read maybe* -i=? -n -P -t -p= -u= -c= -a -s=? -w +D=named",
    "whatis,apropos,last": "@read text* -n= -#",
    "lspci": "@read text* -v -n -k -t",
    "top": "@read text* -b -n= -l= -d= -p= -u= -o= -s= -c",
    "nvidia-smi": "0@read text* -L|--list-gpus -q|--query --query-gpu= --format= -i=",
    "sysctl": "@read text* -a|--all -n -N -e -h ~.*=.*@unknown",
    "mount": ":exact 0@read any* -l -t=",
    "xcode-select": "text* -p|--print-path@read",
    "defaults": ":subcommands text*",
    "defaults domains|read-type": "@read",
    # A whole domain may hold an application's tokens.
    "defaults read": "@read text* -g 1@unknown ~(?i).*(token|secret|passw|key|/).*@unknown",
    "plutil": ":long read* -lint@read -p@read",
    "scutil": "text* --dns@read --proxy@read --get=@read",
    "pmset": "text* -g@read",
    "csrutil,fdesetup": "text* ^status@read",
    "codesign": "handed* -d|--display@read --verify@read -v|--verbose=? --deep --strict",
    "xattr": "1@read named* -l@read -p@read -r -c@unknown -d@unknown -w@unknown",
    "lipo": ":long handed* -info@read -archs@read",
    "pkgutil": "text* --pkgs@read --pkg-info=@read --files=@read --forget=@destroy",
    "networksetup": ":long text* -listallnetworkservices@read -listallhardwareports@read -getinfo=@read "
    "-getdnsservers=@read",
    "diskutil,tmutil,zfs,zpool": ":subcommands local*",
    "diskutil list|info,tmutil listbackups|latestbackup|status|destinationinfo|listlocalsnapshots,zfs list|get,"
    "zpool list|status": "@read text* -t= -o= -H -r -v",
    # Processes, users and disks.
    "kill,pkill,killall": ":exact text* -9|-KILL|-SIGKILL -f|--full",
    "userdel,deluser,groupdel,lvremove,vgremove,pvremove,lvreduce,blkdiscard,mkswap,mke2fs,mkdosfs,newfs,newfs_apfs,"
    "newfs_hfs,mkfs,diskutil erase*|zero*|random*|secure*|partition*|reformat,tmutil delete*,"
    "zfs rollback": "@destroy :exact any*",
    "wipefs": ":exact any* -a|--all@destroy -o|--offset=@destroy -n|--no-act|--dry-run",
    "fdisk,sfdisk,gdisk": "@destroy :exact any* -l|--list@read",
    "sgdisk,cfdisk,diskpart": "@destroy :exact any*",
    "robocopy": ":exact any* ~(?i)/(mir|purge)@destroy",
    "lvresize": ":exact any* -L|--size= -L~-.*@destroy",
    "parted": ":exact any* -l|--list@read ~mklabel|mktable|mkpart|rm|resizepart@destroy",
    "diskutil apfs": "local* ^(?i:delete|erase).*@destroy",
    "cryptsetup": ":exact any* ~luksFormat|luksErase|luksKillSlot|luksRemoveKey@destroy",
    "mdadm": ":exact any* --zero-superblock@destroy -C|--create@destroy -S|--stop@destroy -r|--remove@destroy",
    "nvme": ":exact any* ^format|sanitize@destroy",
    "umount": ":exact any*",
    # Terminals, devices and agents.
    "screen": ":runner :exact command -S= -p= -t= -d -m",
    "adb": ":subcommands -s=",
    "adb devices|version": "@read text* -l",
    "adb shell": ":remote :exact commandline",
    "claude,codex,gemini,opencode": ":exact any* -p|--print|--prompt=",
    "tmux": ":subcommands :separate :exact :runner -L= -S=any -f=read -c=code",
    "tmux *": ":exact text*",
    "tmux ls|list-sessions|list-windows|list-panes": "@read text* -a -t=",
    "tmux new|new-session|new-window|neww|split-window|splitw|run-shell|run|"
    "respawn-pane": ":runner :exact commandline -s= -n= -t= -c=folder -e=setting -x= -y= -l= -F=",
}
