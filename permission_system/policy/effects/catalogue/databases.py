"""Database clients."""

COMMANDS = {
    "sqlite3,duckdb": ":interpreter :long any text* -cmd= -init=read -separator=",
    "psql,mysql": ":interpreter text* -c|--command= -e|--execute= -f|--file=read -o|--output=write -d= -h= -U= -u=",
}
