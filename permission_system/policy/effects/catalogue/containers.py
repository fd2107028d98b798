"""Containers and clusters: docker, kubectl and helm."""

_CONTAINER_EXEC = (
    ":remote :exact text command -e|--env=data --env-file=read -u|--user= -w|--workdir= -i|--interactive -t|--tty -T "
    "-d|--detach"
)
_CONTAINER_RUN = (
    f"{_CONTAINER_EXEC} -v|--volume=any --mount=any -p|--publish= --name= --network|--net= --entrypoint= --platform= "
    "-l|--label= -h|--hostname= -m|--memory= --cpus= --gpus= --restart= --add-host= --cap-add= --device=any --tmpfs= "
    "--pull= --cidfile=write --rm --init --privileged"
)
_COMPOSE = ":subcommands -f|--file=read -p|--project-name= --env-file=read --profile= --project-directory=read"
_KUBECTL = (
    ":subcommands local* -n|--namespace= --context= --cluster= --kubeconfig=read -f|--filename=maybe "
    "--values=read --from-file=maybe --from-env-file=read -o|--output= "
    "-l|--selector= -c|--container= --raw= -p|--patch= -A|--all-namespaces"
)

COMMANDS = {
    "docker,podman": ":subcommands :separate -H|--host= -c|--context= --config=read -l|--log-level=",
    "docker *,podman *": "any* -f|--force -a|--all --filter=",
    "docker logs,docker pull,docker push,docker start,docker stop,docker restart,docker inspect": "text* -f",
    "docker build,podman build": "maybe* -f|--file=read -t|--tag= --build-arg= --target= -o|--output=any",
    "docker container,docker image,docker volume,docker network,docker system": ":subcommands -f|--force -a|--all",
    "docker rm,docker rmi,docker volume rm,docker volume prune,docker system prune": ":exact text* -f|--force",
    "docker compose,docker-compose,podman compose": _COMPOSE,
    "docker compose *,docker-compose *": "local* -f|--follow|--force -v|--volumes -d|--detach",
    "docker exec,podman exec,docker container exec,docker compose exec,docker-compose exec": _CONTAINER_EXEC,
    "docker run,podman run,docker container run,docker compose run,docker-compose run": _CONTAINER_RUN,
    "kubectl,oc,helm": _KUBECTL,
    "kubectl logs,oc logs": "text* -f|--follow -p|--previous",
    "kubectl exec,oc exec,kubectl run": ":remote :exact text* -->command",
    "kubectl delete,oc delete,helm uninstall,terraform destroy,terraform apply,tofu destroy,tofu apply": ":exact",
}
