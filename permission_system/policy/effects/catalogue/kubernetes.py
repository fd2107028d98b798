"""Kubernetes: kubectl, helm and the tools around them."""

# Another server is an address, another configuration can name a program, and a verbose log shows headers.
_KUBECTL = (
    ":subcommands local* -h|--help -n|--namespace= --context= --cluster= --user= --as= --as-group= --request-timeout= "
    "--kubeconfig=handed@unknown --kuberc=read@unknown -s|--server=@unknown --token=@unknown -v|--v= "
    "-v~(?![0-5]$).*@unknown --vmodule=@unknown --cache-dir=write@unknown --profile=@unknown "
    "--profile-output=write@unknown --log-file=write@unknown --log-dir=write@unknown --certificate-authority=handed "
    "--client-certificate=handed --client-key=handed --insecure-skip-tls-verify -f|--filename=maybe@unknown "
    "-k|--kustomize=maybe@unknown --from-file=maybe --from-env-file=read -o|--output= -o~[\\w-]*file.*@unknown "
    "--template= -l|--selector= --field-selector= -L|--label-columns= -c|--container= --raw=@unknown -p|--patch= "
    "-A|--all-namespaces"
)
_QUERY = "@query :inert text*"
_CHANGES = "@publish -f|--filename=maybe -k|--kustomize=maybe --dry-run=?"
_HELM = (
    ":subcommands local* -h|--help -n|--namespace= --kube-context= --kubeconfig=handed@unknown "
    "--kube-apiserver=@unknown "
    "--kube-token=@unknown --debug@unknown --registry-config=handed@unknown --repository-config=read@unknown "
    "--repository-cache=write@unknown --content-cache=write@unknown -f|--values=read --set= --set-string= "
    "--set-file=any -o|--output= --post-renderer=program --repo=@unknown --endpoint=@unknown --version=? --dry-run=?"
)

COMMANDS = {
    "kubectl,oc": _KUBECTL,
    "kubectl|oc get": f"{_QUERY} ~(?i)(.*,)?(secrets?|oauth\\w*tokens?)([,./].*)?@unknown",
    # Of a service account's secret it shows the token.
    "kubectl|oc describe": f"{_QUERY} ~(?i)(.*,)?secrets?([,./].*)?@unknown",
    "kubectl|oc explain|top|events|version|api-resources|api-versions|wait,oc status|projects": _QUERY,
    "kubectl|oc logs": f"{_QUERY} -f|--follow -p|--previous",
    "kubectl|oc cluster-info": "0@query text*",
    "kubectl|oc auth|config|rollout|plugin": ":subcommands",
    "kubectl|oc auth can-i|whoami,kubectl|oc rollout status|history": _QUERY,
    "kubectl|oc config current-context|get-contexts|get-clusters|get-users,kubectl plugin list,"
    "kubectl|oc help|options|completion": "@read text* --no-headers",
    "kubectl|oc config view": "@read text* --minify --raw@unknown --flatten@unknown",
    "kubectl|oc diff|kustomize": "maybe*",
    "kubectl|oc create|patch|label|annotate|set|expose|autoscale|edit|cordon|uncordon,"
    "kubectl|oc rollout restart|undo|pause|resume": _CHANGES,
    "kubectl|oc apply": f"{_CHANGES} --prune@destroy --force@destroy",
    "kubectl|oc replace": f"{_CHANGES} --force@destroy",
    "kubectl|oc scale": f"{_CHANGES} --replicas= --replicas~0@destroy",
    "kubectl|oc taint": f"{_CHANGES} ~.*:NoExecute@destroy",
    "kubectl|oc delete|drain": "@destroy :exact --dry-run=? --all --force",
    "kubectl exec,oc exec,kubectl run": ":remote :exact text* -->command",
    "helm": _HELM,
    "helm repo|get|dependency|dep|plugin": ":subcommands",
    # A release's values, manifest and notes often hold credentials; `status` shows them only as JSON or YAML.
    "helm list|ls|history|hist|search,helm get metadata": f"{_QUERY} -f|--filter=",
    "helm status": "@query text* --revision= --show-resources --show-desc -o|--output=@unknown",
    "helm show|inspect": "@query maybe* --version= --devel ~.*://.*@unknown",
    "helm version|help|completion,helm repo|plugin list|ls,helm dependency|dep list|ls": "@read maybe* --short",
    "helm env": "@read printed* 0@unknown",
    "helm lint|template|verify": "@check maybe* --output-dir=write",
    "helm pull|fetch,helm repo add|update|up,helm dependency|dep build|update|up,helm plugin install": "@install",
    "helm install|push|test": "@publish",
    "helm upgrade": "@publish --force|--force-replace@destroy --reset-values@destroy",
    "helm uninstall|un|delete|del|rollback": "@destroy :exact",
    "kustomize,kind,minikube,k3d,eksctl,argocd,flux,istioctl,velero,helmfile,skaffold": ":subcommands local*",
    "kustomize build,kubeconform,kube-linter": "@check maybe* -o|--output=write",
    "kustomize|kind|minikube|k3d|eksctl version,minikube status|ip": "@read text*",
    "kind get": "@read text* ~(?!clusters$|nodes$).*@unknown",
    "eksctl|flux|velero get,flux check|logs|events,istioctl proxy-status": "@query text* -A|--all-namespaces "
    "-n|--namespace= -o|--output= --cluster= --region= --name=",
    "argocd app|proj|cluster|repo": ":subcommands",
    "argocd app|proj|cluster|repo list,argocd app|proj get,argocd app history": "@query text* -o|--output=",
    "flux|istioctl uninstall": "@destroy",
    "kubectx,kubens": "0@query text* -c|--current",
}
