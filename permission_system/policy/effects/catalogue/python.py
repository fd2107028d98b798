"""Python: interpreters, package managers, test runners, linters and formatters."""

_RUNS = "@read :runner :interpreter command"
_UV_RUN = (
    f"{_RUNS} -w|--with=@install --with-editable=read@install --with-requirements=read@install -p|--python= "
    "-p~.*/.*@run --from=@install --extra= --group= --only-group= --no-group= --package= --env-file=handed@run "
    "--index=@install --index-url=@install -m|--module@run --script@run --frozen --locked --no-sync --no-project "
    "--isolated --all-extras --all-groups --all-packages --active --dev --no-dev"
)
_PIP_REPORTS = (
    "@read text* -o|--outdated@query -u|--uptodate@query --format= -f|--files -l|--local --user -e|--editable "
    "--exclude-editable --exclude= --not-required --all --strict --system --depth= --invert"
)
_REPORTS = "@read text* --json"
_INSTALLS = "@install local*"
_CONDA = "conda|mamba|micromamba"
_ONLY_CHECKS = "--check@check --diff@check"

COMMANDS = {
    "python,pypy": "@run :runner :interpreter :program :ordered read any* -c=>any -m=>command@read -W= -X= -u -B "
    "-V@read",
    "ipython,jupyter,streamlit,uvicorn,gunicorn,flask,celery,pdb,cprofile,timeit": "@run --help@run --version@run",
    "venv,virtualenv": "@run write* -p|--python= --prompt=",
    "deactivate": "@run text*",
    "json.tool": "@read read output --indent= --sort-keys --compact --no-ensure-ascii --json-lines --tab",
    "site,sysconfig,platform": "0@read text*",
    # Packages.
    "pip": ":subcommands -h|--help -r|--requirement=read -c|--constraint=read -e|--editable=maybe -t|--target=write "
    "-i|--index-url=@unknown -U|--upgrade -q|--quiet -v|--verbose --no-color --disable-pip-version-check "
    "--no-cache-dir --isolated -V@read",
    "pip install|uninstall|download|wheel,uv pip install|uninstall|sync|compile,"
    "ensurepip,pip-compile,pip-sync": f"{_INSTALLS} -i|--index-url=",
    "pip list|show|freeze|check|inspect|debug|help,uv pip list|show|freeze|check|tree": _PIP_REPORTS,
    "pip cache|index": ":subcommands",
    "pip cache dir|info|list": "@read text*",
    "pip index versions,pip search": "@query text* --pre",
    "pipdeptree": f"{_REPORTS} -p|--packages= -r|--reverse",
    "uv": ":subcommands -h|--help --directory=folder --project=named --cache-dir=write --config-file=read@unknown "
    "--color= -q|--quiet -v|--verbose --offline --no-cache --no-progress -V@read",
    "uv run": _UV_RUN,
    "uvx,uv tool run": f"{_UV_RUN} :packages @check",
    "uv tool|python|cache|self": ":subcommands",
    "uv pip": ":subcommands -r|--requirement=read -t|--target=write",
    "uv add|remove|sync,uv tool|python install|uninstall|upgrade,uv self update": _INSTALLS,
    "uv lock": "@install --check|--locked@check",
    "uv help,uv tool|python list|dir,uv cache dir|size,uv self version": "@read text* --only-installed --all-versions "
    "--show-paths",
    "uv python find": "0@read text*",
    "uv version": "@edit 0@read text* --short --bump=@edit",
    # To bring the lock file up to date, they may build packages.
    "uv tree|export": "@check text* --frozen@read -d|--depth= --package= --invert --no-dev --no-hashes --format= "
    "-o|--output-file=write@check",
    "uv venv": "@run local* -p|--python=",
    "uv init": "@edit changed* --app --lib --package --bare --name=",
    "uv|poetry|pdm|hatch|rye|flit|maturin build,build,pyproject-build": "@check",
    "uv|poetry|pdm|hatch|rye|flit|maturin publish,twine upload": "@publish",
    "poetry,pipenv,pdm,hatch,rye,pixi,pipx,pyenv,flit,maturin,twine": ":subcommands -C|--directory=folder -q|--quiet "
    "-v|--verbose",
    "poetry run,pyenv exec": _RUNS,
    # The project may have a script of the program's name.
    "pipenv|pdm|rye|pixi|hatch run": f"{_RUNS} @check",
    "pipx run": f"{_RUNS} :packages @check --spec=@install --python=@run",
    "poetry|pdm|rye|pixi add|remove|install|update|lock|sync,pipenv install|uninstall|update|lock|sync,"
    "pipx install|uninstall|upgrade|upgrade-all|inject|reinstall,pyenv install,maturin develop": _INSTALLS,
    "poetry env": ":subcommands",
    "poetry show|about|list,poetry env info|list,pipenv graph,pipx|pdm|rye list,pixi info,"
    "pyenv versions|version|which|root|prefix": f"{_REPORTS} -t|--tree --short --path --bare -o|--outdated@query "
    "-l|--latest@query",
    "poetry version": "@edit 0@read text* -s|--short",
    "poetry|twine check,hatch|rye test|fmt,rye lint": "@check",
    _CONDA: ":subcommands -n|--name= -p|--prefix=named -q|--quiet -y|--yes",
    f"{_CONDA} env": ":subcommands",
    f"{_CONDA} run": f"{_RUNS} --cwd=folder -p|--prefix=named@run --no-capture-output --live-stream",
    f"{_CONDA} list|info,{_CONDA} env list": f"{_REPORTS} -e|--envs --base",
    f"{_CONDA} search": "@query text* --json --info ~.*[:/].*@unknown",
    f"{_CONDA} install|create|update|upgrade,{_CONDA} env create|update": _INSTALLS,
    f"{_CONDA} remove|uninstall": f"{_INSTALLS} --all@destroy",
    f"{_CONDA} activate|deactivate": "@run local*",
    # Checks.
    "pytest,py.test": "@check maybe* --help@check -k= -m= -p= -W= -n= -o= -c=read --deselect= --ignore= "
    "--junitxml=write --basetemp=write",
    "unittest,doctest,nose2,nosetests,behave,trial,py_compile,compileall": "@check maybe* -k= -p=",
    "mypy,dmypy,pyright,basedpyright,pyre,pyrefly,pytype,ty,flake8,pylint,pyflakes,pycodestyle,pydocstyle,bandit,"
    "vulture,codespell,yamllint,lint-imports,cython,cythonize,"
    "deptry,pip-audit,sphinx-build,sphinx": "@check maybe* -m= -p= -c= --install-types@install",
    "tox,nox": "@check maybe* -e|-s|--session|--sessions= -e~.*(publish|release|deploy|upload).*@unknown "
    "^e|exec@unknown",
    "pre-commit,pre_commit,prek,coverage,mkdocs,sqlfluff": ":subcommands",
    "pre-commit|pre_commit|prek run|validate-config|validate-manifest,coverage report|html|xml|json|lcov|combine|erase,"
    "mkdocs build,sqlfluff lint|parse|render|fix|format": "@check maybe*",
    "pre-commit|pre_commit|prek autoupdate|install-hooks": "@install",
    "coverage run": "@run :runner :interpreter :ordered read any* -m=>command@check --source= --rcfile=read --omit= "
    "--include= -a|--append -p --branch",
    "mkdocs gh-deploy": "@publish",
    # Formatters.
    "ruff": ":subcommands changed* --select= --ignore= --config=maybe -q|--quiet --isolated --no-cache -n",
    "ruff check": "@check maybe* -o|--output-file=write",
    "ruff format": f"@edit {_ONLY_CHECKS} --line-length= --preview --exclude= --target-version= --range=",
    "ruff rule|linter|config|version|help": "@read text* --all",
    "black": f"@edit changed* {_ONLY_CHECKS} -l|--line-length= -t|--target-version= -q|--quiet -v|--verbose --preview "
    "-S|--skip-string-normalization --exclude= --config=read --fast --color",
    "isort": f"@edit changed* {_ONLY_CHECKS} -c|--check-only@check --profile= -l|--line-length= -q|--quiet --atomic",
    "autopep8,yapf,autoflake,docformatter": "@check changed* -i|--in-place@edit -r|--recursive -a|--aggressive "
    "--remove-all-unused-imports --remove-unused-variables",
    # Databases.
    "alembic": ":subcommands local* -c|--config=read",
    "alembic current|history|heads|branches|show|check": "@check",
    "alembic revision|merge": "@run",
    "alembic downgrade": "@destroy --sql@run",
    "django-admin,django,manage.py": ":subcommands local*",
    "django-admin|django|manage.py test|check|showmigrations|sqlmigrate": "@check",
    "django-admin|django|manage.py makemigrations|runserver|shell": "@run",
    "django-admin|django|manage.py migrate": "local* ~zero@destroy",
}
