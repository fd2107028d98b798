"""Kubernetes: kubectl, helm and the tools around them."""

# A whole object holds its configuration, such as a pod's variables. A table does not, nor do names and states.
_STATE = r"\{(\.items\[[*\d]+])?\.(metadata\.name(space)?|status)\b[\w.]*+}"
_SUMMARY = rf"wide|name|jsonpath=({_STATE}\s*)+"
_TABLE = f"-o|--output= -o~(?!({_SUMMARY})$).*@unknown --template=@unknown"
# Another server is an address, another configuration can name a program, and a verbose log shows headers.
_KUBECTL = (
    ":subcommands local* -h|--help -n|--namespace= --context= --cluster= --user= --as= --as-group= --request-timeout= "
    "--kubeconfig=handed@unknown --kuberc=read@unknown -s|--server=@unknown --token=@unknown -v|--v= "
    "-v~(?![0-5]$).*@unknown --vmodule=@unknown --cache-dir=write@unknown --profile=@unknown "
    "--profile-output=write@unknown --log-file=write@unknown --log-dir=write@unknown --certificate-authority=handed "
    "--client-certificate=handed --client-key=handed --insecure-skip-tls-verify -f|--filename=maybe@unknown "
    "-k|--kustomize=maybe@unknown --from-file=maybe --from-env-file=read "
    f"{_TABLE} -l|--selector= --field-selector= -L|--label-columns= -c|--container= --raw=@unknown -p|--patch= "
    "-A|--all-namespaces"
)
_QUERY = "@query :inert text*"
_NOT_CONFIGURED = (
    "no|nodes?|ns|namespaces?|svc|services?|ep|endpoints|ing|ingress(es)?|pvc?|persistentvolume(claim)?s?|hpa|ev|"
    "events?|quota|resourcequotas?|netpol|networkpolic(y|ies)|(cluster)?role(binding)?s?|sa|serviceaccounts?"
)
_ANY_OUTPUT = r"-o|--output= -o~[\w-]*file.*@unknown --template="
_CHANGES = f"@publish {_ANY_OUTPUT} -f|--filename=maybe -k|--kustomize=maybe --dry-run=?"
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
    # Of a workload it shows the variables, and of a config map or a secret the data.
    "kubectl|oc describe": f"{_QUERY} ^(?!({_NOT_CONFIGURED})$).*@unknown",
    "kubectl|oc explain|top|events|api-resources|api-versions|wait,oc status|projects": _QUERY,
    "kubectl|oc version": f"{_QUERY} {_ANY_OUTPUT}",
    "kubectl|oc logs": f"{_QUERY} -f|--follow -p|--previous",
    "kubectl|oc cluster-info": "0@query text*",
    "kubectl|oc auth|config|rollout|plugin": ":subcommands",
    "kubectl|oc auth can-i|whoami,kubectl|oc rollout status": _QUERY,
    "kubectl|oc rollout history": f"{_QUERY} --revision=@unknown",
    "kubectl|oc config current-context|get-contexts|get-clusters|get-users,kubectl plugin list,"
    "kubectl|oc help|options|completion": "@read text* --no-headers",
    "kubectl|oc config view": "text*",  # it hides tokens, but not the variables of the program that fetches them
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
    # A release's values, manifest and notes often hold credentials, and `status` shows the notes.
    "helm list|ls|history|hist|search,helm get metadata": f"{_QUERY} -f|--filter=",
    "helm status": "text*",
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
    f"-n|--namespace= {_TABLE} --cluster= --region= --name=",
    "argocd app|proj|cluster|repo": ":subcommands",
    "argocd app|proj|cluster|repo list,argocd app|proj get,argocd app history": f"@query text* {_TABLE}",
    "flux|istioctl uninstall": "@destroy",
    "kubectx,kubens": "0@query text* -c|--current",
}
