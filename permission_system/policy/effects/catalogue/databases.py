"""Database clients. What SQL does is worked out in `shell/sql.py`."""

# Any other host is an address, which can carry data.
_ELSEWHERE = r"(?!(localhost|127\.0\.0\.1|::1|/[\w/.]*)$).*"
_CONNECTION = r"(?!\w+://(\w+(:\w*)?@)?(localhost|127\.0\.0\.1)(:\d+)?/\w*$).*[=:].*"
_REDIS_READS = (
    "ping|info|dbsize|time|get|mget|strlen|exists|type|ttl|pttl|keys|scan|hget|hmget|hgetall|hkeys|hlen|hscan|llen|"
    "lrange|lindex|scard|smembers|sismember|zcard|zrange|zscore|xlen|xrange|xinfo"
)
_MONGO_DROPS = (
    r".*(\bdrop(Database|Collection|Index|User|All)|\.drop\s*\(|\.(deleteMany|remove)\s*\(\s*(\{\s*}\s*)?\)).*"
)

COMMANDS = {
    "sqlite3": ":interpreter :sql :embedded :long any sql* ^file:.*@unknown -cmd=sql@unknown -init=read@unknown "
    "-separator= -nullvalue= -header -noheader -column -csv -json -line -list -box -table -markdown -readonly -batch "
    "-bail",
    # A table's name may be a file or an address, so nothing is proved.
    "duckdb": ":interpreter :sql :long any sql* 0@unknown ~.*@unknown -c|-s|-cmd=sql -init=read -separator=",
    "psql": f":interpreter :sql text* ~{_CONNECTION}@unknown -c|--command=sql -f|--file=read@unknown "
    f"-o|--output=write@unknown -L|--log-file=write@unknown -d|--dbname= -d~{_CONNECTION}@unknown -h|--host= "
    f"-h~{_ELSEWHERE}@unknown -p|--port= -U|--username= -F|--field-separator= -v|--set=@unknown -l|--list@query "
    "-t|--tuples-only -A|--no-align -x|--expanded -q|--quiet -X|--no-psqlrc -w|--no-password --csv -V@read",
    "mysql,mariadb": f":interpreter :sql text* -e|--execute=sql -h|--host= -h~{_ELSEWHERE}@unknown -u|--user= "
    "-p|--password=? -P|--port= -D|--database= --init-command=sql@unknown --pager=?program --tee=write@unknown "
    "--defaults-file=handed@unknown -N|--skip-column-names -B|--batch -s|--silent -t|--table -E|--vertical -V@read",
    "clickhouse-client,cqlsh,sqlcmd,snowsql,snow,pgcli,mycli,cockroach,trino": ":interpreter :sql text* 0@unknown "
    "~.*@unknown -q|-Q|--query=sql -e|--execute=sql -f|-i|--file=read",
    "pg_isready": f"@query text* -h|--host= -h~{_ELSEWHERE}@unknown -p|--port= -U|--username= -q",
    "pg_restore": "any* -c|--clean@destroy -d|--dbname= -h= -U= -l|--list@read -f|--file=write@unknown",
    "pg_dump,pg_dumpall,mysqldump": "text* -f|--file|-r|--result-file=write",
    "dropdb,dropuser,pg_dropcluster,pg_resetwal": "@destroy :exact text*",
    "redis-cli,valkey-cli": f":exact :ordered text* -h= -h~{_ELSEWHERE}@unknown -p= -n= -a= -u=@unknown --user= --raw "
    f"--no-raw --scan@query --pattern= --eval=read@unknown --rdb=write@unknown ^(?i:{_REDIS_READS})@query "
    f"^(?!(?i:{_REDIS_READS})$).*@unknown ~(?i).*(token|secret|passw).*@unknown "
    "^(?i:flushall|flushdb|shutdown|del|unlink)@destroy",
    "mongosh,mongo": f":interpreter any* --eval= --eval~{_MONGO_DROPS}@destroy -f|--file=source",
    "mongorestore,mongoimport": "any* --drop@destroy --dryRun|--dry-run",
    "flyway,liquibase,dbmate,goose,migrate": "local* ~clean|dropAll|reset|down|rollback@destroy",
}
