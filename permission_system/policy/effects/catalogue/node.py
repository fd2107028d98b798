"""JavaScript and TypeScript: runtimes, package managers, test runners, linters and formatters."""

_NPX = (
    "@read :packages :runner :interpreter command -p|--package=@install -c|--call=code -y|--yes --no --no-install "
    "-q|--quiet -w|--workspace= --bun"
)
_SCRIPT = "@check :task"
_SCRIPT_OR_PROGRAM = f"{_SCRIPT} :scripts"
_INSTALLS = "@install local* --registry="
_REPORTS = "@read text* --json --depth= -a|--all -l|--long -p|--parseable --omit= --prod|--production --dev --pattern="
# What is not a plain package is an address or a repository.
_QUERY = (
    "@query text* --json -l|--long --omit= --production --audit-level= "
    r"~(?!(@[\w.-]+/)?[\w.-]+(@[\w.^~<>=*-]+)?$).*@unknown"
)
_NPM_SETTING = "registry|prefix|cache|store-dir|node-linker|save-exact|loglevel|userconfig|globalconfig|nodeLinker"
_TESTS = "@check maybe* -t|--testNamePattern= -g|--grep= --testPathPattern="

COMMANDS = {
    "node,tsx,ts-node": "@run :interpreter :program :ordered read any* -e|--eval=>text -p|--print=>text "
    "-r|--require=maybe@run --import=maybe@run --env-file=handed -v@read --test@check -c|--check@check --run=task",
    "cross-env": "@read :runner :interpreter :assigns command",
    "npx,bunx,pnpx,npm exec|x,pnpm exec|dlx,yarn exec|dlx,bun x": _NPX,
    "concurrently": "@read :exact code* -n|--names= -c|--prefix-colors= -p|--prefix= -s|--success= "
    "-m|--max-processes= -k|--kill-others --kill-others-on-fail -r|--raw -g|--group --teardown=code --restart-tries= "
    "--restart-after=",
    "nodemon": "@run :interpreter any* -x|--exec=code -w|--watch=named -e|--ext= -i|--ignore= -d|--delay=",
    "npm-run-all,run-s,run-p": "@check task*",
    "rimraf,del-cli": "@destroy :deletes :exact remove*",
    # Package managers.
    "npm": ":subcommands -h|--help --prefix=folder -w|--workspace= --workspaces|-ws --if-present --registry=@unknown "
    "--loglevel= -g|--global -f|--force -D|--save-dev -y|--yes -s|--silent --script-shell=program --dry-run -v@read",
    "pnpm": ":subcommands -C|--dir=folder -F|--filter= -r|--recursive -w|--workspace-root -g|--global -D|--save-dev "
    "-s|--silent --parallel --stream --if-present --dry-run -v@read",
    "yarn": "0@install :subcommands --cwd=folder -g|--global -s|--silent --frozen-lockfile --immutable -v@read",
    "bun": ":subcommands :program --cwd=folder -F|--filter= -g|--global -e|--eval=@run -p|--print=@run --bun --watch "
    "--silent -v@read",
    "npm run|run-script,pnpm run|run-script,yarn|bun run": ":subcommands 0@read",
    "npm run|run-script *,pnpm run|run-script *,deno task *": _SCRIPT,
    "pnpm|yarn|bun *,yarn|bun run *": _SCRIPT_OR_PROGRAM,
    "yarn workspace": ":subcommands",
    "yarn workspace *": ":subcommands",
    "yarn workspace * run": ":group",
    "yarn workspace * *": _SCRIPT_OR_PROGRAM,
    "npm test|t|tst|pack,pnpm t|pack,bun test|build": "@check",
    "npm install|i|ci|add|update|up|upgrade|uninstall|un|remove|rm|r|dedupe|prune|rebuild|link|install-test|it,"
    "pnpm install|i|add|update|up|remove|rm|uninstall|dedupe|prune|rebuild|link|fetch,"
    "yarn install|add|remove|up|upgrade|dedupe|link|global,yarn workspace * add|remove,"
    "bun install|i|add|remove|rm|update|link,npm|pnpm|yarn|bun create": _INSTALLS,
    "npm ls|list|ll|la|explain|why|root|prefix|query,pnpm ls|list|ll|why|root|bin,yarn list|why|bin": _REPORTS,
    "npm view|v|info|show|search|outdated|whoami|ping,pnpm view|info|outdated,yarn info|outdated,bun outdated": _QUERY,
    "npm|pnpm|yarn|bun audit": f"{_QUERY} ^fix@install --fix@install",
    "npm|pnpm|yarn config,npm pkg|cache|dist-tag|owner,pnpm store,bun pm": ":subcommands",
    "npm get,npm|pnpm|yarn config get": f"@read text* 0@unknown ~(?!({_NPM_SETTING})$).*@unknown",
    # It hides the settings that hold credentials.
    "npm config list|ls,npm pkg get,npm cache ls,pnpm store path|status,bun pm ls|bin": "@read text* -l --all",
    "npm dist-tag|owner ls|list": _QUERY,
    "npm|pnpm help": "@read text*",
    "npm version": "0@read text* --json",
    "npm init": "@edit text* ~.*@install",
    "npm pkg set|delete|fix": "@edit text*",
    "npm|pnpm|yarn|bun publish,npm deprecate,npm dist-tag|owner add,yarn npm": "@publish",
    "npm|pnpm unpublish": "@destroy",
    "deno": ":subcommands -V@read",
    "deno task": ":subcommands",
    "deno run|serve": "@run :interpreter",
    "deno eval": "@run :interpreter :program text*",
    "deno test|check|lint|bench|compile|doc|coverage": "@check",
    "deno fmt": "@edit changed* --check@check",
    "deno add|install|remove|cache": _INSTALLS,
    "deno publish": "@publish",
    # Checks.
    "jest,vitest,mocha,ava,jasmine,tap,karma": _TESTS,
    "c8,nyc": "@check :runner :interpreter command -r|--reporter=",
    "tsc,vue-tsc,tsgo,eslint,oxlint,stylelint,markdownlint,markdownlint-cli2,svelte-check,knip,tsup,webpack,rollup,"
    "esbuild,cspell": "@check maybe* -o|--output-file|--outfile|--outFile|--outDir|--outdir=write",
    "prettier": "@check changed* -w|--write@edit -c|--check@check -l|--list-different@check -u|--ignore-unknown "
    "--log-level= --cache",
    "biome,playwright,cypress,vite,next,nuxt,nuxi,astro,ng,nest,react-scripts,prisma,drizzle-kit,knex,"
    "sequelize,typeorm": ":subcommands",
    "playwright test,cypress run": _TESTS,
    "biome check|lint|ci|format,vite|next|nuxt|nuxi|astro|ng|nest|react-scripts build,next|ng lint,"
    "ng|react-scripts test,astro|drizzle-kit check,nuxt|nuxi typecheck,prisma validate|generate|format,"
    "drizzle-kit generate": "@check",
    "vite|next|nuxt|nuxi|astro dev|preview|start": "@run",
    "playwright|cypress install": _INSTALLS,
    "prisma db|migrate": ":subcommands local* --accept-data-loss@destroy",
    "prisma migrate status": "@check",
    "knex migrate:rollback|migrate:down,sequelize db:migrate:undo|db:migrate:undo:all,"
    "typeorm migration:revert": "@destroy",
    "turbo,nx,lerna": ":subcommands -F|--filter= --scope=",
    "turbo|nx|lerna run": "@check task* 0@unknown",
    "turbo|nx|lerna *": _SCRIPT,
    "nx run-many|affected": "text* -t|--target|--targets=task -p|--projects= --all --base= ~.*@unknown",
    "lerna publish": "@publish",
    "lerna exec": ":exact commandline",
}
