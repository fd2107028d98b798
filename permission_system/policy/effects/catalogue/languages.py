"""The Rust, Go, JVM and Ruby tool chains, other interpreters, and build tools."""

_RUNS = ":runner :interpreter command"

COMMANDS = {
    "direnv exec": ":runner :interpreter read command",
    "mise exec,mise x,dotenv,doppler,op,aws-vault,infisical": ":runner :exact any* -->command",
    "rtk,xcrun,corepack,volta run,fnm exec,stack exec,cabal exec,opam exec": _RUNS,
    "volta,fnm,stack,cabal,opam,nix": ":subcommands",
    "rustup run": ":runner :interpreter text command",
    "nix develop,nix shell": ":runner :exact local* -c|--command=>command",
    "nix-shell": ":runner :exact local* --run|--command=code",
    "cargo": ":subcommands -C=folder --manifest-path=read -p|--package= --features= --target= --config=config "
    "-q|--quiet",
    "go": ":subcommands :long -C=folder -run= -bench= -skip= -tags= -ldflags= -o=write -exec=program -toolexec=program",
    "make,gmake": "any* -C|--directory=folder -f|--file|--makefile=read -n|--dry-run -k -s -B",
    "dotnet,just,mvn,gradle,composer": ":subcommands",
    "perl,ruby": ":interpreter :ordered source any* -e=>files -E=>files -i=?>rewrite -I=read -M=? -m=? -F=? -r=?",
    "php,lua,rscript,osascript,pwsh,julia": ":interpreter any* -e= -r= -c=",
}
