"""JavaScript and TypeScript: runtimes, package managers, test runners, linters and formatters."""

_NPX = "@read :packages :runner :interpreter command -p|--package= -c|--call=code -y|--yes --no-install -w|--workspace="
_RUNS = ":runner :interpreter command"

COMMANDS = {
    "cross-env": f"{_RUNS} :assigns",
    "npx,bunx,pnpx,npm exec,npm x,pnpm exec,pnpm dlx,yarn exec,yarn dlx,bun x": _NPX,
    "npm": ":subcommands --prefix=folder -w|--workspace= --registry= --loglevel= -g|--global -f|--force -D|--save-dev "
    "-y|--yes -s|--silent --script-shell=program",
    "pnpm": ":subcommands -C|--dir=folder -F|--filter= -r|--recursive -w|--workspace-root -g|--global -D|--save-dev",
    "yarn,bun": ":subcommands --cwd=folder --filter= -g|--global -e|--eval=",
    "npm run,pnpm run,yarn run,bun run,deno,go mod,go tool": ":subcommands",
    "deno run,deno eval,go run": ":interpreter",
    "npm install,npm i,npm uninstall,npm view,pnpm add,pnpm remove,yarn add,yarn remove,bun add,uv add,uv remove,"
    "pip uninstall,uv pip install,poetry add,cargo add,cargo install,go get": "local*",
    "node,tsx,ts-node": ":interpreter :ordered read any* -e|--eval=>text -p|--print=>text -r|--require=maybe",
    "jest,vitest,mocha,playwright": "any* -t|--testNamePattern= -g|--grep= --testPathPattern=",
}
