"""Code hosting: gh and glab."""

_FORGE = (
    ":subcommands maybe* -R|--repo= -t|--title= -b|--body= -m|--message= -d|--description=? -q|--jq= --json= "
    "--template= -S|--search= -F|--body-file=read --notes-file=read -D|--dir=write -O|--output=write"
)
_FORGE_API = ":exact text* -X|--method= -H|--header= -f|--raw-field= -F|--field=data --input=read"

COMMANDS = {
    "gh,glab": _FORGE,
    "gh *,glab *": ":subcommands",
    "gh pr,gh issue,gh run,glab mr,glab issue": ":subcommands local*",
    "gh api,glab api": _FORGE_API,
    "gh * delete,glab * delete,aws * rm,aws * rb,gcloud * delete,az * delete": ":exact",
}
