"""The three large clouds: aws, gcloud with gsutil and bq, and az.

Their commands are named by convention, so a verb is proof. The exceptions are those whose answers hold credentials, or
configuration in which people keep them, such as a service's variables.
"""

_AWS = (
    ":subcommands any* --profile= --region= --output= --query= --color= --no-cli-pager --no-paginate "
    "--no-cli-auto-prompt --no-sign-request --no-verify-ssl --cli-read-timeout= --cli-connect-timeout= "
    "--cli-binary-format= --ca-bundle=handed --endpoint-url=@unknown --debug@unknown --cli-auto-prompt@unknown "
    "--cli-input-json=url@unknown --cli-input-yaml=url@unknown --with-decryption@unknown --include-value@unknown "
    "--include-values@unknown --name=url --names=url --path=url --prefix=url --key=url --log-group-name=url "
    "--log-group-name-prefix=url --secret-id=url --filter=url "
    "--path-prefix=url --log-group-names=url --log-stream-name=url --filter-pattern=url --delimiter=url"
)
_AWS_QUERY = "@query :inert maybe*"
_AWS_GETS = (
    "caller-identity|access-key-info|access-key-last-used|account-*|bucket-*|public-access-block|object-acl|"
    "object-tagging|object-attributes|object-retention|object-legal-hold|object-lock-configuration|user|user-policy|"
    "group|group-policy|role|role-policy|policy|policy-version|instance-profile|login-profile|credential-report|"
    "open-id-connect-provider|saml-provider|resource-policy|key-policy|key-rotation-status|"
    "log-events|log-group-fields|log-record|query-results|"
    "query-execution|metric-data|metric-statistics|dashboard|item|queue-*|topic-attributes|subscription-attributes|"
    "stack-policy|hosted-zone|hosted-zone-count|health-check|health-check-status|change|"
    "invalidation|rest-api|rest-apis|api|apis|resources|routes|domain-names|alias|function-concurrency|"
    "function-url-config|layer-version-policy|event-source-mapping|repository|repository-policy|lifecycle-policy|"
    "pipeline-state|pipeline-execution|deployment|deployment-group|cost-*|trail|trail-status|event-selectors|"
    "table|tables|database|databases|partitions|crawler|crawlers|work-group|console-output|findings|"
    "detector|service-quota|web-acl|records|shard-iterator|send-quota|tag-keys|tag-values|compliance-*|public-key|"
    "certificate|server-certificate|ssh-public-key|service-last-accessed-*|context-keys-*|"
    "identity-verification-attributes|email-identity|send-statistics|sms-attributes|dnssec|resolver-*|domain-detail|"
    "cache-policy|deployments|authorizers|models|usage-plans|function-event-invoke-config|"
    "provisioned-concurrency-config|named-query|data-catalog|table-metadata|trace-summaries|service-graph|"
    "dimension-values|products|anomalies|reservation-*|savings-plans-*|branch|commit|pull-request|ebs-*|"
    "transit-gateway-*|inventory|patch-baseline|maintenance-window|backup-plan|ip-set|rule-group|schedule|"
    "insight-selectors|registry-policy"
)
_AWS_SHOWS_CREDENTIALS = (
    "describe-user-pool-client|list-user-pool-client-secrets|describe-identity-provider|describe-vpn-connections|"
    "describe-chap-credentials|describe-instance-attribute|describe-launch-configurations|"
    "describe-launch-template-versions|describe-spot-fleet-requests|describe-spot-instance-requests|"
    "describe-virtual-interfaces|describe-task-definition|describe-job-definitions|describe-configuration-settings|"
    "list-functions|list-versions-by-function|list-api-keys|list-webhooks|list-apps|list-branches|list-connections|"
    "describe-channel|list-channels|describe-stream-key|describe-eks-anywhere-subscription|"
    "list-eks-anywhere-subscriptions|get-bucket-access-keys|describe-directories|describe-model|describe-training-job|"
    "describe-processing-job|describe-transform-job|describe-input-device-thumbnail|describe-stacks|"
    "describe-stack-events|describe-stack-set|describe-change-set|describe-tasks|describe-jobs|describe-service|"
    "describe-state-machine|describe-execution|list-distributions|list-commands|describe-apps"
)
_AWS_CHANGES = (
    "create-*|put-*|update-*|modify-*|start-*|stop-*|reboot-*|run-*|attach-*|detach-*|associate-*|register-*|"
    "authorize-*|enable-*|disable-*|tag-*|untag-*|send-*|set-*|add-*|copy-*|restore-*|invoke|publish|deploy|mb"
)

# `describe`, and any format but a choice of plain fields, print a whole resource with its variables and metadata.
_GCLOUD_FIELD = r"name|id|status|state|zone|region|location|email|projectId|createTime|metadata\.name|status\.url"
_GCLOUD_FIELDS = rf"(value|table|csv|json|yaml)\((({_GCLOUD_FIELD}),?\s*)+\)"
_GCLOUD_FORMAT = f"--format= --format~(?!{_GCLOUD_FIELDS}$).*@unknown"
_GCLOUD = (
    ":subcommands any* -h|--help --project= --account= --configuration= --billing-project= --region= --zone= "
    f"--location= {_GCLOUD_FORMAT} --filter= --flatten= --limit= --sort-by= --verbosity= --verbosity~debug@unknown "
    "-q|--quiet --name= --prefix= --impersonate-service-account=@unknown --access-token-file=handed@unknown "
    "--flags-file=read@unknown --log-http@unknown"
)
# Groups in which no command has the name of another group.
_GCLOUD_GROUPS = (
    "alpha|beta|compute|instances|disks|images|snapshots|networks|subnets|firewall-rules|addresses|routes|routers|"
    "zones|regions|machine-types|instance-groups|managed|instance-templates|backend-services|forwarding-rules|"
    "health-checks|url-maps|ssl-certificates|project-info|operations|container|clusters|node-pools|projects|"
    "organizations|resource-manager|folders|iam|roles|service-accounts|keys|services|sql|databases|backups|users|tiers|"
    "storage|buckets|objects|functions|app|versions|logging|logs|sinks|metrics|monitoring|dashboards|policies|pubsub|"
    "topics|subscriptions|secrets|kms|keyrings|dns|managed-zones|record-sets|artifacts|repositories|packages|docker|"
    "tags|builds|billing|accounts|redis|spanner|bigtable|firestore|indexes|dataflow|dataproc|tasks|queues|filestore|"
    "components|configurations|firewall-policies|security-policies|target-pools|target-http-proxies|"
    "target-https-proxies|backend-buckets|disk-types|accelerator-types|machine-images|reservations|nats|peerings|"
    "vpn-gateways|os-login|ssh-keys|org-policies|groups|memberships|workload-identity-pools|providers|asset|budgets|"
    "endpoints|ai|models|datasets|flags|ssl|tables|schemas|channels|uptime|locations|connectors|vpc-access|repos|"
    "source|deployments|deployment-manager|domains|files|views|recommender|recommendations|certificate-manager|"
    "certificates|eventarc"
)
_GCLOUD_QUERY = "@query :inert text*"

# A value that starts with @ is read from a file.
_AZ = (
    ":subcommands any* -h|--help --subscription=data -o|--output=data --query=data --only-show-errors --verbose "
    "--debug@unknown -g|--resource-group=data -n|--name=data --scope=data --ids=data --id=data --path=data "
    "--prefix=data --filter=data"
)
# Left out: `keys`, `credential`, `appsettings`, `connection-string` and other groups that list credentials.
_AZ_GROUPS = (
    "account|group|resource|provider|feature|tag|lock|policy|role|assignment|definition|ad|user|sp|app|member|identity|"
    "vm|vmss|image|disk|snapshot|extension|network|vnet|subnet|nsg|rule|nic|public-ip|lb|dns|private-dns|zone|"
    "record-set|route-table|application-gateway|private-endpoint|storage|blob|share|file|queue|table|aks|"
    "nodepool|acr|repository|webapp|functionapp|appservice|plan|revision|operation|sub|slot|"
    "sql|server|db|firewall-rule|postgres|mysql|flexible-server|cosmosdb|database|redis|keyvault|key|certificate|"
    "monitor|activity-log|metrics|alert|log-analytics|workspace|servicebus|eventhubs|namespace|topic|cognitiveservices|"
    "consumption|usage|cloud|devops|project|runs|build|repos|pr|boards|work-item|iteration|area|team|bicep|"
    "management-group|availability-set|sig|image-definition|image-version|peering|vnet-gateway|nat|gateway|route|"
    "firewall|bastion|watcher|front-door|traffic-manager|cdn|profile|endpoint|a|cname|txt|ip-config|address-pool|probe|"
    "network-rule|fs|directory|manifest|replication|env|replica|job|staticwebapp|elastic-pool|mi|parameter|mongodb|"
    "collection|diagnostic-settings|action-group|autoscale|eventhub|subscription|budget|billing|advisor|recommendation|"
    "backup|vault|item|signed-in-user|owner|permission|artifacts|wiki|ref|reviewer|cluster|model"
)
# These list their variables and parameters, except as a table. `az storage container` shares the name of one.
_AZ_CONFIGURED = "az container|containerapp|deployment|pipelines"
_AZ_QUERY = (
    "@query :inert data* --show-secrets@unknown --include-secrets@unknown --organization|--org=@unknown "
    "--blob-endpoint=@unknown --blob-url=@unknown --file-endpoint=@unknown --queue-endpoint=@unknown "
    "--table-endpoint=@unknown --id=data --id~.*://.*@unknown"
)

COMMANDS = {
    "aws": _AWS,
    "aws *": ":subcommands",
    "aws help,aws * help": "@read text*",
    "aws * describe-*|list-*|head-*|lookup-*|search-*|transact-get-items|test-dns-answer|estimate-template-cost|"
    "simulate-*|ls|list|wait|scan|query|batch-get-item|"
    "filter-log-events|validate-template": _AWS_QUERY,
    "aws * tail": "@query :inert text*",
    "aws * get-" + _AWS_GETS.replace("|", "|get-"): _AWS_QUERY,
    f"aws * {_AWS_SHOWS_CREDENTIALS}": "maybe*",
    f"aws * {_AWS_CHANGES}": "@publish",
    "aws * cp|mv|sync": "any* --delete@destroy --dryrun --recursive",
    "aws * delete-*|batch-delete-*|terminate-*|purge-*|deregister-*|remove-*|"
    "schedule-key-deletion|close-account|rm|rb": "@destroy :exact --dryrun|--dry-run --recursive --force ^help@read",
    "aws * change-resource-record-sets": "@publish --change-batch=url --change-batch~.*DELETE.*@destroy",
    "gcloud": _GCLOUD,
    f"gcloud {_GCLOUD_GROUPS}": ":group",
    "gcloud get-iam-policy|get-ancestors|get-server-config|get-serial-port-output|list-tags|list-instances|ls|du|read|"
    "log,gcloud run read": f"{_GCLOUD_QUERY} --format=",
    "gcloud list,gcloud run|scheduler|workflows|jobs list": _GCLOUD_QUERY,
    "gcloud describe,gcloud run|scheduler|workflows|jobs describe": f"text* {_GCLOUD_FORMAT} "
    f"--format~{_GCLOUD_FIELDS}@query",
    "gcloud version|help|topic|info": "@read text* --format=",
    "gcloud config|auth|run|scheduler|workflows|jobs": ":subcommands",
    "gcloud config configurations,gcloud run services|revisions|jobs|executions|regions|logs,"
    "gcloud scheduler jobs": ":group",
    "gcloud config list|get|get-value|describe,gcloud auth list": "@read text* --all --format= "
    "~.*(password|token).*@unknown",
    "gcloud create|update|deploy|submit|start|stop|resize|enable|patch|publish|add-iam-policy-binding,"
    "gcloud run deploy|update": "@publish --format=",
    "gcloud rsync": "any* --delete-unmatched-destination-objects@destroy --dry-run",
    "gcloud delete|rm|destroy": "@destroy :exact",
    "gsutil": ":subcommands any* -m -q -u= -h= -o=@unknown -i=@unknown",
    "gsutil ls|du|stat|version": "@query :inert text*",
    "gsutil acl|iam|cors|lifecycle|versioning|label|logging|web": "text* ^get@query",
    "gsutil rsync": "any* -d@destroy -n|--dry-run -r",
    "gsutil rm|rb": "@destroy :exact",
    "bq": ":subcommands any* --project_id= --dataset_id= --location= --format= -q|--quiet --headless",
    "bq ls|show|head|version": "@query text* -n|--max_results|--max_rows= -a|--all -j|--jobs -d --schema",
    "bq query": ":sql :exact sql* --use_legacy_sql=? --nouse_legacy_sql --dry_run -n|--max_rows= --replace@destroy",
    "az": _AZ,
    f"az {_AZ_GROUPS}": ":group",
    "az list|show|exists|list-locations|list-sizes|list-skus|list-usage|list-ip-addresses|list-runtimes|list-deleted|"
    "list-versions|list-editions|list-usages|show-usage|show-tags|get-versions|get-upgrades|get-instance-view|"
    "check-name": _AZ_QUERY,
    _AZ_CONFIGURED: ":subcommands",
    f"{_AZ_CONFIGURED} group|sub|operation|slot|revision|replica|env|job|runs|build|definition": ":group",
    f"{_AZ_CONFIGURED} list|show|exists": "data* -o|--output=data -o~table@query -o~(?!table$).*@unknown "
    "--query=data@unknown --account-name=data@query --auth-mode=data",
    "az version": "@read text*",
    "az secret": ":subcommands",
    "az secret list-versions": _AZ_QUERY,
    # A key vault's list holds names only.
    "az secret list": "text* --vault-name=data@query",
    "az create|update|start|stop|restart|deallocate|deploy|scale|upgrade|upload|up,"
    f"{_AZ_CONFIGURED} create|update|start|stop|restart|up": "@publish --mode= --mode~(?i)complete@destroy",
    f"az delete|purge|delete-batch,{_AZ_CONFIGURED} delete": "@destroy :exact",
}
