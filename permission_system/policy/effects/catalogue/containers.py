"""Containers and virtual machines: docker, podman, compose and their kind."""

_DOCKER = "docker|podman|nerdctl"
_COMPOSE_OPTIONS = (
    ":subcommands local* -f|--file=read -p|--project-name= --env-file=handed --profile= --project-directory=named "
    "--ansi= --progress= --parallel= --dry-run"
)
_EXEC = (
    ":remote :exact text command -e|--env=data --env-file=handed -u|--user= -w|--workdir= -i|--interactive -t|--tty -T "
    "-d|--detach"
)
_RUN = (
    f"{_EXEC} -v|--volume=any --mount=any -p|--publish= --name= --network|--net= --entrypoint= --platform= -l|--label= "
    "-h|--hostname= -m|--memory= --cpus= --gpus= --restart= --add-host= --cap-add= --device=any --tmpfs= --pull= "
    "--cidfile=write --rm --init --privileged"
)
# podman takes its global options after the subcommand too, and some of them pick programs: so nothing here is inert.
_LISTS = (
    "@read text* -a|--all -q|--quiet -f|--filter= --format= --no-trunc -s|--size -n|--last= -l|--latest --digests "
    "--tree -v|--verbose --no-stream --since= --until= -H|--human --services --status= --json --short"
)
_LOGS = "@read text* -f|--follow -n|--tail= -t|--timestamps --since= --until= --details --no-color --no-log-prefix"
# Without a template that picks other fields, it prints the environment.
_FIELD = (
    r"\{\{-?\s*(end|((json|range)\s+)?\.(Id|ID|Name|Image|Created|RestartCount|Mounts|Size|Os|Architecture|Repo\w+|"
    r"IPAddress|State|NetworkSettings|HostConfig\.(?!LogConfig|Mounts)\w+|"
    r"Config\.(Image|Labels|ExposedPorts|User|WorkingDir))(\.\w+)*)\s*-?}}"
)
_TEMPLATE = rf"(?=.*\{{)([^{{]|{_FIELD})++"
_INSPECT = f"text* -f|--format= -f~{_TEMPLATE}@read -f~(?!{_TEMPLATE}$).*@unknown --type= -s|--size"
_BUILD = (
    "@check maybe* -f|--file=read -t|--tag= --build-arg= --target= -o|--output=any@unknown --push@publish "
    "--secret=any@unknown --ssh=@unknown --cache-to=@unknown --allow=@unknown --platform= ~.*(://|@).*@unknown"
)


def _compose(subcommands: str) -> str:
    return f"docker|podman compose {subcommands},docker-compose|podman-compose {subcommands}"


COMMANDS = {
    "docker,podman,nerdctl": ":subcommands :separate -H|--host=@unknown -c|--context=@query --config=read@unknown "
    "-l|--log-level= -D|--debug -v@read",
    f"{_DOCKER} *": "any* -f|--force -a|--all --filter=",
    f"{_DOCKER} container|image|volume|network|system|context|buildx|builder|manifest,"
    "docker service|stack|node|secret|config|plugin|swarm,podman pod|machine": ":subcommands -f|--force -a|--all",
    f"{_DOCKER} ps|images|info|version|stats|port|diff|events,{_DOCKER} container ls|list|ps|stats|port|diff,"
    f"{_DOCKER} image ls|list,{_DOCKER} volume|network|context ls|list,{_DOCKER} network|context inspect,"
    f"{_DOCKER} system df|info|events,"
    "docker context show,docker buildx|builder ls|du|version|inspect,docker service|stack|node ls|ps,"
    "docker stack services,docker node|secret inspect,docker secret|config|plugin ls,"
    "podman pod|machine ls|list|ps": _LISTS,
    # These show an image's variables and build arguments, and the options of a mount.
    f"{_DOCKER} history,{_DOCKER} image history,{_DOCKER} volume inspect": "text*",
    f"{_DOCKER} help": "@read text*",
    f"{_DOCKER} top,{_DOCKER} container top": "1@read text*",
    f"{_DOCKER} logs,{_DOCKER} container logs,docker service logs": _LOGS,
    f"{_DOCKER} inspect,{_DOCKER} container|image inspect": _INSPECT,
    f"{_DOCKER} search,{_DOCKER} manifest inspect": "@query text* --limit= -f|--filter= --format= -v|--verbose "
    "~[^/]*[.:][^/]*/.*@unknown",
    f"{_DOCKER} start|stop|restart": "text* -f",
    f"{_DOCKER} pull,{_DOCKER} image pull": "@install text*",
    f"{_DOCKER} push,{_DOCKER} image|manifest push": "@publish text*",
    f"{_DOCKER} build,{_DOCKER} image|buildx|builder build": _BUILD,
    f"{_DOCKER} rm|rmi,{_DOCKER} volume rm|prune,{_DOCKER} system prune|reset,"
    "podman machine reset,docker swarm leave": "@destroy :exact text* -f|--force",
    f"{_DOCKER} exec,{_DOCKER} container exec,{_compose('exec')}": _EXEC,
    f"{_DOCKER} run,{_DOCKER} container run,{_compose('run')}": _RUN,
    "docker|podman compose,docker-compose,podman-compose": _COMPOSE_OPTIONS,
    _compose("*"): "local* -f|--follow|--force -v|--volumes -d|--detach",
    _compose("ps|ls|images|top|port|version|events|stats"): _LISTS,
    _compose("logs"): _LOGS,
    # In full it shows the values of variables.
    _compose("config"): "text* -q|--quiet@read --services@read --volumes@read --images@read --profiles@read "
    "-o|--output=write@unknown",
    _compose("down"): "local* -v|--volumes@destroy --rmi=@destroy --remove-orphans -t|--timeout=",
    _compose("build"): "@check local* --push@publish",
    _compose("pull"): "@install",
    _compose("push"): "@publish",
    "hadolint": "@check maybe*",
    "vagrant,colima,limactl,multipass,virsh,lxc,incus": ":subcommands local*",
    "colima|limactl|multipass|virsh|lxc|incus list|version,colima status": "@read text* --all --json",
    "virsh undefine": "@destroy",
}
