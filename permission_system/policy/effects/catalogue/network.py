"""Programs that talk to other machines."""

COMMANDS = {
    "rsync": ":exact maybe* destination -e|--rsh=program --rsync-path= -f|--filter= --include= --files-from=read "
    "--exclude-from=read -r|--recursive -a|--archive -n|--dry-run --delete --remove-source-files>remove",
    "scp": ":exact maybe* destination -i=read -F=read -P= -o=config -S=program -J= -r",
    "curl": ":exact url* -o|--output=output --output-dir=write -T|--upload-file=read -K|--config=read "
    "-d|--data|--data-binary|--data-ascii|--data-urlencode|--json=data --data-raw= -F|--form=data -H|--header=data "
    "-X|--request= -u|--user= -A|--user-agent= -e|--referer= -w|--write-out=data -m|--max-time= -x|--proxy= -r= "
    "-b|--cookie=maybe -c|--cookie-jar=output -D|--dump-header=output -E|--cert=read --key=read --cacert=read "
    "--netrc-file=read --unix-socket=any --url=url -k|--insecure -L|--location -s|--silent -f|--fail -O|--remote-name",
    "wget": ":exact url* -O|--output-document=output -o|--output-file=output -P|--directory-prefix=write "
    "-i|--input-file=read --post-file=read --body-file=read --post-data= -U= -t= -T= --use-askpass=program",
    "http,https,xh": ":exact data* -o|--output=output",
    "ssh": ":remote :exact text commandline -i=read -F=read -o=config -p= -l= -L= -R= -D= -J= -b= -c= -E=write -S= "
    "-O= -W=",
}
