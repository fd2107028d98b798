"""Infrastructure as code, and the tools that configure machines."""

_TERRAFORM = "terraform|tofu|terragrunt"
_ANSIBLE = (
    "-i|--inventory=maybe -e|--extra-vars=data -l|--limit= -t|--tags= --vault-password-file=handed --private-key=handed"
)

COMMANDS = {
    "terraform,tofu,terragrunt": ":subcommands :long -chdir=folder -var= -var-file=handed -target= -out=write "
    "-no-color -h|-help|--help -version@read",
    f"{_TERRAFORM} state|workspace": ":subcommands",
    "terraform|tofu version,terraform|tofu workspace show": "@read text* -json",
    "terraform|tofu providers": "0@query text*",
    "terraform|tofu state list,terraform|tofu workspace list": "@query text* -id=",
    # They print the state, and hide only the values that somebody has marked as sensitive.
    "terraform|tofu show,terraform|tofu state show": "maybe*",
    "terraform|tofu fmt": "@edit changed* -recursive -diff -list=? -write=? -check@read",
    f"{_TERRAFORM} validate|graph": "@check",
    f"{_TERRAFORM} plan": "@check -destroy",
    f"{_TERRAFORM} init|get": "@install",
    f"{_TERRAFORM} import|refresh|untaint|test,{_TERRAFORM} state mv": "@publish",
    # Unless a person reads the plan, it may replace or remove anything.
    f"{_TERRAFORM} apply": "@publish :exact -destroy@destroy -auto-approve@destroy -replace=@destroy",
    f"{_TERRAFORM} destroy|taint|force-unlock,{_TERRAFORM} state rm|push,"
    f"{_TERRAFORM} workspace delete": "@destroy :exact",
    "tflint,tfsec,checkov,cfn-lint,ansible-lint": "@check maybe*",
    "pulumi": ":subcommands local* -C|--cwd=folder -s|--stack= --show-secrets@unknown -j|--json",
    "pulumi stack|config|plugin": ":subcommands",
    "pulumi version,pulumi plugin ls": "@read text*",
    "pulumi whoami,pulumi stack ls": "@query text* -a|--all",
    "pulumi stack history": "text*",  # as JSON it has each update's configuration
    "pulumi preview": "@check",
    "pulumi up|update": "@publish :exact -y|--yes@destroy",
    "pulumi destroy|down|cancel": "@destroy :exact",
    "cdk,cdktf": ":subcommands local* -a|--app=code --profile= -c|--context=",
    "cdk|cdktf ls|list|synth|synthesize|diff": "@check",
    "cdk version|doctor": "@read text*",
    "cdk|cdktf deploy,cdk bootstrap": "@publish",
    "sam,serverless,sls,packer": ":subcommands local*",
    "sam validate|build,packer validate|inspect": "@check",
    "sam|serverless|sls deploy,packer build": "@publish",
    "packer version": "@read text*",
    "packer fmt": "@edit :long changed* -recursive -diff -check@read",
    "ansible": f":remote :exact local* {_ANSIBLE} -m|--module-name= -a|--args=runs -a~.*state=absent.*@destroy",
    "ansible-playbook": f":exact any* {_ANSIBLE} --syntax-check@check --list-tasks@check --list-hosts@check "
    "--list-tags@check",
    "ansible-inventory": f"local* {_ANSIBLE} --graph@check",
    "ansible-doc": "@read text* -l|--list -s|--snippet -t|--type= -j|--json -F|--list_files",
    "ansible-galaxy": ":subcommands local*",
    "ansible-galaxy collection|role": ":group",
    "ansible-galaxy list": "@read text*",
    "ansible-galaxy search|info": "@query text*",
    "ansible-galaxy install": "@install",
    "ansible-vault,ansible-config": ":subcommands",
    "ansible-config list": "@read text*",
}
