"""Python: interpreters, package managers, test runners, linters and formatters."""

_UV_RUN = (
    "@read :runner :interpreter command -w|--with=@install --with-editable=read --with-requirements=read -p|--python= "
    "--from= --extra= --group= --only-group= --no-group= --package= --env-file=read --index= --index-url= -m|--module "
    "--frozen --locked --no-sync --no-project --isolated --all-extras --dev --no-dev -q|--quiet"
)
_RUNS = "@read :runner :interpreter command"

COMMANDS = {
    "uv": ":subcommands --directory=folder --project=read --cache-dir=write --config-file=read --color=",
    "uv run,uvx,uv tool run": _UV_RUN,
    "uv tool,uv python": ":subcommands",
    "uv pip": ":subcommands -r|--requirement=read -t|--target=write",
    "poetry,pipenv,pdm,hatch,rye,pixi,pipx,bundle,rbenv,pyenv,asdf,direnv,mise,conda,mamba,micromamba": ":subcommands "
    "-C|--directory=folder",
    "poetry run,pipenv run,pdm run,hatch run,rye run,pixi run,bundle exec,rbenv exec,pyenv exec,asdf exec": _RUNS,
    "pipx run": f"{_RUNS} --spec= --python=",
    "conda run,mamba run,micromamba run": f"{_RUNS} -n|--name= -p|--prefix=read --cwd=folder",
    "pip": ":subcommands -r|--requirement=read -c|--constraint=read -e|--editable=maybe -t|--target=write "
    "-i|--index-url= -U|--upgrade -q|--quiet",
    "pip install": "@install local*",
    "pip list|show|freeze": "@read text*",
    "python,pypy": "@run :runner :interpreter :ordered read any* -c=>any -m=>command@read -W= -X= -u -B -V@read",
    "pytest,py.test": "@check maybe* --help@check -k= -m= -p= -W= -n= -o= -c=read --deselect= --ignore= "
    "--junitxml=write --basetemp=write",
    "mypy,pyright,flake8,pylint": "@check maybe* -m= -p= -c=",
    "ruff": ":subcommands any* --select= --ignore=",
}
