"""The command lines of hosted services, and of storage, backup, messaging and secrets tools.

Most of what they destroy goes by a verb such as `delete`, which needs no entry.
"""

_QUERY = "@query text* --json -a|--app= --all --format= --limit="

COMMANDS = {
    # Hosting.
    "fly,flyctl,heroku,vercel,netlify,wrangler,supabase,firebase,railway,doctl,auth0,stripe": ":subcommands local*",
    "fly|flyctl apps|machine|machines|volumes|secrets|regions|ips|certs|orgs,"
    "wrangler d1|kv|r2|pages|deployments|secret,supabase db|projects|migration|functions,"
    "vercel domains|project": ":subcommands",
    "wrangler kv namespace|key,wrangler r2 bucket|object,wrangler pages project": ":group",
    # As JSON, a machine comes with its variables.
    "fly|flyctl status,fly|flyctl machine|machines list": "@query text* -a|--app= --all",
    "fly|flyctl logs|releases,fly|flyctl apps|volumes|secrets|regions|ips|certs|orgs list,"
    "heroku apps|apps:info|ps|logs|releases|addons|domains|pg:info|status|whoami,vercel ls|list|whoami,"
    "vercel domains|project ls,netlify status|sites:list,wrangler whoami,"
    "wrangler d1|kv|r2|pages|deployments|secret list,supabase projects|migration|functions list,"
    "firebase projects:list|apps:list,railway status|logs|whoami|list": _QUERY,
    "fly|flyctl|vercel|netlify|wrangler|firebase deploy,wrangler pages deploy,supabase functions deploy,"
    "supabase db push,railway up": "@publish",
    "heroku pg:reset|config:unset,fly|flyctl secrets unset,netlify env:unset,railway down,"
    "supabase db reset": "@destroy",
    "heroku run": ":remote :exact commandline -a|--app=",
    "supabase stop": "local* --no-backup@destroy",
    "wrangler d1 execute": ":exact local* --command=sql@unknown --file=read",
    "doctl compute|droplet|domain|volume|image|region|size|kubernetes|cluster|projects|account,"
    "auth0 apps|apis|users|organizations|members|permissions|roles|orgs|actions|rules|logs|tenants|domains": ":group",
    "doctl list|ls|get,auth0 list|ls|show|search|tail": f"{_QUERY} -q|--query= -n|--number=",
    "stripe customers|products|prices|charges|invoices|subscriptions|events": ":group",
    "stripe list|retrieve": "@query text* --limit=",
    "stripe cancel": "@destroy",
    # Storage and backups.
    "rclone": ":subcommands any* -n|--dry-run --config=handed@unknown --password-command=program",
    # A remote that starts with a colon, or has options, is defined on the spot.
    "rclone ls|lsd|lsl|lsf|lsjson|size|tree|about": "@query maybe* -R|--recursive --max-depth= --json "
    "~:.*|.*,.*@unknown",
    "rclone version|listremotes": "@read text*",
    "rclone sync|bisync|move|moveto|delete|deletefile|purge|cleanup|dedupe|rmdirs": "@destroy :exact",
    "restic,borg": ":subcommands any* -r|--repo=any@unknown -n|--dry-run -p|--password-file=handed "
    "--password-command=program",
    "restic snapshots|stats|ls,borg list|info": "@query text* --json ~.*[:@].*@unknown",
    "restic forget|prune,borg delete|prune|compact|recreate": "@destroy :exact",
    "mc,s3cmd,s5cmd,azcopy": ":subcommands any* --dry-run",
    "mc|s3cmd|s5cmd ls|du": "@query text* -r|--recursive",
    "mc|s3cmd|s5cmd rb": "@destroy",
    "mc mirror": "any* --remove@destroy",
    # Messaging and monitoring.
    "kafka-topics,kafka-topics.sh,kafka-consumer-groups,kafka-consumer-groups.sh,"
    "kafka-acls,kafka-acls.sh": r"text* --bootstrap-server= --bootstrap-server~(?!localhost:\d+$).*@unknown --topic= "
    "--group= --list@query --describe@query --delete@destroy --remove@destroy --reset-offsets@destroy --dry-run",
    "kafka-delete-records,kafka-delete-records.sh": "@destroy",
    "rabbitmqctl,promtool,amtool": ":subcommands local*",
    "rabbitmqctl status|cluster_status|list_queues|list_exchanges|list_bindings|list_vhosts|"
    "list_connections": "@query text* -p=",
    "rabbitmqctl reset|force_reset|forget_cluster_node": "@destroy",
    "promtool check|test,amtool check-config": "@check maybe*",
    "splunk": "local* ^clean@destroy",
    "algolia": "local* ~clear@destroy",
    "deck": "local* ~reset|sync@destroy",
    # Secrets managers.
    "vault,bao": ":subcommands :long local*",
    "vault|bao kv|secrets|auth|policy|token|lease|audit": ":subcommands",
    "vault|bao status|list,vault|bao kv|secrets|auth|policy list": "@query text* -format= -detailed -mount=",
    "vault|bao secrets|auth|audit disable,vault|bao token|lease revoke": "@destroy",
    "dotenv,doppler,op,aws-vault,infisical": ":runner :exact any* -->command",
}
