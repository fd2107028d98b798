"""Cloud providers and infrastructure tools."""

COMMANDS = {
    "aws,gcloud,az": ":subcommands any* --profile= --region= --project= --output= --name= --names= --path= --prefix= "
    "--key= --log-group-name= --log-group-name-prefix= --secret-id= --scope= --ids= --filter=",
    "aws *,gcloud *,az *": ":subcommands",
    "aws logs,aws ssm": ":subcommands data*",
    "terraform,tofu": ":subcommands :long -chdir=folder -var= -var-file=read -target= -out=write",
}
