"""Programs that talk to other machines. An address can carry data, so one that is given an address proves nothing."""

_DELETES = r"(?i).*/(_delete_by_query|purge_cache|delete_series|delete-batch|doDelete|doWipeOutWorkspace)\b.*"

COMMANDS = {
    "rsync": ":exact maybe* destination -e|--rsh=program --rsync-path= -f|--filter= --include= --files-from=read "
    "--exclude-from=read -r|--recursive -a|--archive -n|--dry-run --delete --remove-source-files>remove",
    "scp": ":exact maybe* destination -i=handed -F=read -P= -o=config -S=program -J= -r",
    "curl": f":exact url* ~{_DELETES}@destroy -o|--output=output --output-dir=write -T|--upload-file=read "
    "-K|--config=read -d|--data|--data-binary|--data-ascii|--data-urlencode|--json=data --data-raw= -F|--form=data "
    "-H|--header=data -X|--request= -X~(?i)delete@destroy -u|--user= -A|--user-agent= -e|--referer= "
    "-w|--write-out=data -m|--max-time= -x|--proxy= -r= -b|--cookie=maybe -c|--cookie-jar=output "
    "-D|--dump-header=output -E|--cert=handed --key=handed --cacert=handed --netrc-file=handed --unix-socket=any "
    "--url=url -k|--insecure -L|--location -s|--silent -f|--fail -O|--remote-name",
    "wget": ":exact url* -O|--output-document=output -o|--output-file=output -P|--directory-prefix=write "
    "-i|--input-file=read --post-file=read --body-file=read --post-data= -U= -t= -T= --use-askpass=program --method= "
    "--method~(?i)delete@destroy",
    "http,https,xh": ":exact data* -o|--output=output ^(?i:delete)@destroy",
    "ssh": ":remote :exact text commandline -i=handed -F=read -o=config -p= -l= -L= -R= -D= -J= -b= -c= -E=write -S= "
    "-O= -W=",
    "ping,ping6,traceroute,mtr,nslookup,host,whois": "text*",
    "dig": "text* -f=read -k=handed",
    "ssh-add": "handed* -l@read -L@read -D@destroy",
    # This machine's own network.
    "netstat": "@read text* -a -n -t -u -l -p -r -i -s -e -v -w -x -W -4 -6 -f=",
    "ss": "@read text* -a|--all -n|--numeric -t|--tcp -u|--udp -l|--listening -p|--processes -s|--summary -e -i -m -o "
    "-x -H -4 -6",
    "ifconfig": "1@read text* -a -l",
    "arp": "0@read text* -a -n",
    "route": "0@read text* -n",
    "ip": ":subcommands :long text* -4 -6 -br|-brief -c|-color -s|-stats -d|-details -j|-json -p|-pretty -o|-oneline",
    "ip a|addr|address|l|link|r|route|n|neigh|rule": "0@read text* ^show|list|ls|get@read",
    "iptables,ip6tables": "text* -L|--list@read -S|--list-rules@read -n -v -t= --line-numbers -F|--flush@destroy",
    # Certificates. Its other commands print or make keys.
    "openssl": ":subcommands :long any* -in=read -out=write@unknown -key|-inkey=handed",
    "openssl version|ciphers|list|help": "@read text* -a -v -digest-algorithms -cipher-algorithms",
    "openssl x509|req|crl": "text* -in=handed -noout@read -text -dates -startdate -enddate -subject -issuer -serial "
    "-fingerprint -sha1 -sha256 -hash -modulus -purpose -pubkey -verify -ext= -checkend= -inform=",
    "openssl verify": "@read handed* -CAfile=handed -untrusted=handed -verbose",
    "openssl dgst|md5|sha1|sha256|sha512": "@read handed* -md5 -sha1 -sha256 -sha512 -hex -r",
}
