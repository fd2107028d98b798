"""Code hosting and continuous integration: gh, glab and their kind."""

# A repository on another host is an address, which can carry data.
_ADDRESS = r"(?!https://git(hub|lab)\.com/).*://.*"
_FORGE = (
    r":subcommands maybe* -h|--help -R|--repo= -R~(?![\w.-]+/[\w.-]+$).*@unknown --hostname=@unknown -t|--title= "
    "-b|--body= -m|--message= -d|--description=? -q|--jq=jq --json= --template= -S|--search= -F|--body-file=read "
    "--notes-file=read -D|--dir=write -O|--output=write"
)
_QUERY = (
    f"@query :inert text* -w|--web@unknown -L|--limit= --label= --format= -b -d -m -F= --output= ~{_ADDRESS}@unknown "
    r"~[\w-]+\.[\w.-]+/.+/.+@unknown ~[\w-]+@[\w.-]+:.*@unknown"
)
_API = (
    "@query :request :exact text* -X|--method= -X~(?i)(?!get$).*@publish -X~(?i)delete@destroy -H|--header= "
    "-H~(?i)(?!accept:|x-github-api-version:).*@unknown -f|--raw-field=@publish -F|--field=data@publish "
    "-F~[^=]*=@.*@unknown --input=read@unknown --paginate --slurp -i|--include --silent --cache= -p|--preview= "
    "~.*://.*@unknown ~(?i).*(variables|token|triggers|secure_files|%).*@unknown"
)
_DELETION = r"(?i)(?=.*\bmutation\b).*\bdelete.*"
_MUTATION = r"(?i).*\bmutation\b.*"

COMMANDS = {
    "gh,glab": _FORGE,
    "gh|glab *": ":subcommands",
    "gh pr|issue|run|discussion,glab mr|issue": ":subcommands local*",
    "gh|glab repo|release|auth|config|alias,gh workflow|label|gist|project|search|cache|secret|variable|extension|org|"
    "ruleset|ssh-key|gpg-key|codespace,glab ci|pipeline|label|snippet|schedule|incident": ":subcommands",
    "gh|glab api": f"{_API} :subcommands :optional",
    "gh|glab api graphql": f"@query :exact text* -f|--raw-field= -f~{_MUTATION}@publish -F|--field=data "
    f"-F~{_MUTATION}@publish -F~[^=]*=@.*@unknown -f~{_DELETION}@destroy",
    "gh status,gh run view,"
    "gh pr|issue|discussion|repo|release|workflow|gist|project|ruleset|codespace list|ls|view,"
    "gh pr|issue status,gh pr diff|checks,gh run watch,gh label|cache|secret|org|ssh-key|gpg-key list|ls,"
    "gh project field-list|item-list,gh ruleset check,gh search code|commits|issues|prs|repos,"
    "gh extension search,glab mr|issue|repo|release|ci|pipeline|incident list|ls|view,glab mr diff|approvers|issues,"
    "glab ci status|trace,glab label|schedule list,glab repo search|contributors": _QUERY,
    "gh run list|ls": f"{_QUERY} -w|--workflow=",
    "gh|glab auth status": "@query text* -a|--active -t|--show-token@unknown",
    "gh|glab version|help|completion,gh|glab alias|config list,gh extension list": "@read text* -s|--shell=",
    "gh|glab config get": "@read text* ~(?i).*token.*@unknown",
    "gh pr checkout,glab mr checkout": f"@edit text* -b|--branch= --detach -f|--force@destroy ~{_ADDRESS}@unknown",
    "gh pr|issue|discussion create|new|edit|comment|close|reopen|lock|unlock,"
    "gh pr merge|ready|review|revert|update-branch,gh issue transfer|pin|unpin|develop,gh run rerun|cancel,"
    "gh workflow run|enable|disable,gh repo create|fork|edit|rename|unarchive,gh release|label|project create|edit,"
    "gh gist edit,gh secret|variable set,gh project item-add|item-create|item-edit|close,"
    "glab mr|issue create|update|note|close|reopen,glab mr merge|approve|rebase,glab ci run|retry|cancel,"
    "glab repo create|fork,glab release create": "@publish",
    "gh gist create,gh release upload,gh ssh-key|gpg-key add,glab snippet create,glab release upload": "@publish read*",
    "gh repo sync": "@publish --force@destroy",
    "gh|glab repo archive": "@publish",
    "gh extension install|upgrade": "@install",
    "gh|glab * delete,gh|glab repo|release|issue delete": "@destroy :exact",
    "circleci": ":subcommands",
    "circleci config": ":subcommands",
    "circleci config validate": "@check",
}
