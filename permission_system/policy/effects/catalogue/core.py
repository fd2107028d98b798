"""Core utilities and the common tools for text and files, in their GNU and BSD forms."""

_READS = "@read :standalone"
_INERT = f"{_READS} :inert"
_EDITS = "@edit :standalone"
_OF_THE_SYSTEM = r"~/(bin|boot|etc|home|lib|opt|root|sbin|usr|var|Users)?/?\*?@destroy"  # modes and owners are lost

GREP = (
    f"{_READS} :here script read* -e|--regexp=>files -f|--file=read>files -A|--after-context= -B|--before-context= "
    "-C|--context= -m|--max-count= -i|--ignore-case -v|--invert-match -l|--files-with-matches -n|--line-number "
    "-F|--fixed-strings --color=? --colour=? -c|--count -q|--quiet -w|--word-regexp -o|--only-matching -a|--text -I "
    "-H|--with-filename -P|--perl-regexp -x|--line-regexp --line-buffered"
)
_FIND_FLAGS = (
    "-H -L -P -E -x -print -print0 -ls -prune -quit -empty -readable -writable -executable -true -false -not -o|-or "
    "-a|-and -depth -xdev -mount -follow -daystart -nouser -nogroup -noleaf"
)

COMMANDS = {
    # Searching.
    "grep,egrep,fgrep,zgrep,ggrep": f"{GREP} -r|-R|--recursive|--dereference-recursive -E|--extended-regexp -# "
    "--include=glob --exclude= --exclude-dir= -d|--directories= -D|--devices= --exclude-from=read -G|--basic-regexp "
    "-L|--files-without-match -h|--no-filename -s|--no-messages -b|--byte-offset -Z|--null -z|--null-data -T -U "
    "--binary-files= --label= --no-group-separator --group-separator= --silent",
    "rg": f"{GREP} -g|--glob|--iglob=glob -t|--type= -T|--type-not= -j|--threads= -M|--max-columns= -r|--replace= "
    "-E|--encoding= -d|--max-depth|--maxdepth= --type-add= --sort= --sortr= --max-filesize= --ignore-file=read "
    "--files>files --pre=program --pre-glob= --hostname-bin=program -u|--unrestricted -.|--hidden --no-hidden "
    "--no-ignore --no-ignore-vcs --no-ignore-dot --no-ignore-parent --no-ignore-global --no-ignore-exclude -L|--follow "
    "-S|--smart-case -s|--case-sensitive -N|--no-line-number -U|--multiline --multiline-dotall --pcre2 --json --stats "
    "--heading --no-heading --no-filename --column --vimgrep --trim -p|--pretty -0|--null --no-messages --no-config "
    "--files-without-match --count-matches --passthru --type-list --color= --colors= --engine= -b|--byte-offset "
    "--context-separator= --max-columns-preview --glob-case-insensitive --binary --crlf -V@read -h@read",
    "ag,ack": f"{GREP} -G= --ignore= --ignore-dir= --pager=program --hidden -u|--unrestricted -s -S -Q|--literal -L",
    "find,gfind": f"{_READS} :here :long :deletes named* -name|-iname=glob -path|-ipath|-wholename|-iwholename=glob "
    "-regex= -iregex= -lname= -ilname= -type= -xtype= -maxdepth= -mindepth= -mtime= -mmin= -atime= -amin= -ctime= "
    "-cmin= -size= -perm= -user= -group= -uid= -gid= -links= -inum= -fstype= -regextype= -printf= -newermt= -used= "
    "-newerct= -newerat= -newer|-anewer|-cnewer=named -samefile=named -files0-from=read@unknown "
    "-delete>output@destroy -fprint|-fprint0|-fls=output -fprintf=output,text -exec=command -execdir=command "
    f"-ok=command -okdir=command {_FIND_FLAGS}",
    "fd,fdfind": f"{_READS} :here glob named* -x|--exec=command -X|--exec-batch=command -e|--extension= -t|--type= "
    "-E|--exclude= -d|--max-depth= --min-depth= -S|--size= --changed-within= --changed-before= --base-directory=folder "
    "--search-path=named -H|--hidden -I|--no-ignore --no-ignore-vcs -u|--unrestricted -g|--glob -s|--case-sensitive "
    "-i|--ignore-case -F|--fixed-strings -a|--absolute-path -l|--list-details -L|--follow -p|--full-path -0|--print0 "
    "-1 -q|--quiet --max-results= -c|--color= -j|--threads= --strip-cwd-prefix=?",
    # Names and sizes.
    "ls,gls,dir,vdir": f"{_INERT} :here named* -I|--ignore= --hide= -w|--width= -a|--all -A|--almost-all "
    "-R|--recursive --color=? --time-style= --format= -l -1",
    "eza,exa,lsd": f"{_INERT} :here named* -I|--ignore-glob= -L|--level=",
    # It reads an option's value from the next word even in the middle of a cluster.
    "tree": f"{_READS} :here named* -L= -L~\\D.*@unknown -I= -I~[A-Za-z]{{1,3}}@unknown -P=glob -o=output -a -d -f "
    "-P~[A-Za-z]{1,3}@unknown -i -l -s -h -p -u -g -D -F -C -n -J -X -t -r -v -x -q -N --du --prune --dirsfirst "
    "--noreport --gitignore --filelimit= --charset= --sort= --matchdirs --ignore-case",
    "du,dust": f"{_INERT} :here named* -d|--max-depth= -B= -t= -X|--exclude-from=read --exclude= "
    "--files0-from=read@unknown",
    "stat,gstat": f"{_INERT} named* -c|--format= --printf=",
    "readlink,realpath,df,lsattr,getfacl,namei,pathchk": f"{_INERT} named*",
    "file": f"{_READS} named* -f|--files-from=read -m=read@unknown -F= -b|--brief -i|--mime -I --mime-type "
    "--mime-encoding -L|--dereference -h -k -s -E -N",
    "wc": f"{_INERT} handed* --files0-from=read@unknown",
    "md5,md5sum,sha1sum,sha224sum,sha256sum,sha384sum,sha512sum,b2sum,shasum,cksum,sum": f"{_INERT} handed* "
    "-c|--check>read",
    # Contents.
    "cat,gcat,tac,rev,cmp,comm,zcat,bzcat,xzcat,gzcat,zstdcat,expand,unexpand,tsort,look": f"{_INERT} read*",
    "strings,nm,size,readelf,objdump,otool": f"{_READS} read* ~@.*@unknown -n= -a -A -C -D -d -g -h -l -L -p -r -s -S "
    "-t -T -u -W -x --demangle --defined-only",
    "less,more": f"{_READS} read* ~\\+.*@unknown -N -R -r -S -F -X -i -n",
    "bat,batcat": "@read read* -p|--plain -n|--number -A|--show-all -l|--language= -r|--line-range= --style= -P "
    "--paging= --color= --theme= --pager=program",
    "head,tail,ghead,gtail": f"{_INERT} read* -n|--lines= -c|--bytes= -f|--follow -s= -#",
    "diff,colordiff,sdiff": f"{_READS} read* -x|--exclude= -X|--exclude-from=read -I= -U= -C= -L|--label= -F= -W= "
    "--diff-program=program --unified=? -u -c -r|--recursive -N|--new-file -q|--brief -w|--ignore-all-space -b -B "
    "-i -y|--side-by-side -a|--text -p -s -t -Z -d --color=? --suppress-common-lines --strip-trailing-cr "
    "--from-file=read --to-file=read",
    "cut": f"{_INERT} read* -d|--delimiter= -f|--fields= -c|--characters= -b|--bytes= --output-delimiter=",
    "paste": f"{_INERT} read* -d|--delimiters=",
    "nl,fold,fmt,pr": f"{_INERT} read*",
    "column": f"{_INERT} read* -s|--separator= -o|--output-separator= -c= -N=",
    "join": f"{_INERT} read* -t= -1= -2= -j= -o= -e= -a= -v=",
    "od": f"{_INERT} read* -A= -t= -N= -j=",
    "hexdump,hd": f"{_INERT} read* -n= -s= -e= -f=read",
    "xxd": f"{_READS} :ordered read output -l= -s= -c= -g= -p -r -i -u -b -a -e",
    "base64,base32": f"{_READS} read* -o|--output=output -w|--wrap= -d|--decode -D -i",
    "iconv": f"{_READS} read* -o|--output=output -f|--from-code= -t|--to-code= -c -l|--list",
    "shuf": f"{_READS} read* -o|--output=output -n|--head-count= -i|--input-range= -e|--echo>text -r -z",
    "sort,gsort": f"{_READS} read* -o|--output=output -k|--key= -t|--field-separator= -S= -T=write@edit "
    "--compress-program=program --files0-from=read@unknown -r|--reverse -n|--numeric-sort -u|--unique -b -c -C -d -f "
    "-g|--general-numeric-sort -h|--human-numeric-sort -i -m -M -R -s|--stable -V|--version-sort -z --parallel=",
    "uniq": f"{_READS} :ordered read output -f= -s= -w= -c|--count -d|--repeated -D -u|--unique -i|--ignore-case -z",
    "awk,gawk,mawk,nawk": "@read :interpreter :ordered :standalone awk input* -F|--field-separator= -v|--assign= "
    "-f|--file=read>files@run -e|--source=awk>files -i|--include=>rewrite@unknown",
    # BSD's -l takes no value, and GNU's does.
    "sed,gsed": f"{_READS} sed read* -e|--expression=sed>files -f|--file=read>files@unknown -s|--separate -u -z "
    "-i|--in-place=?>rewrite@edit -i~.*[/*].*@unknown -I=?>rewrite@unknown -n|--quiet|--silent --posix --sandbox "
    "-E|-r|--regexp-extended -l|--line-length=@unknown",
    "jq,gojq,jaq": f"{_READS} jq read* -f|--from-file=read>files@unknown --arg=text,text --argjson=text,text "
    "--slurpfile=text,read --rawfile=text,read --indent= -L=read@unknown --args>maybe --jsonargs>maybe "
    "-r|--raw-output -j|--join-output -c|--compact-output -n|--null-input -e|--exit-status -s|--slurp -S|--sort-keys "
    "-R|--raw-input -C|--color-output -M|--monochrome-output -a|--ascii-output --tab --stream --seq --unbuffered",
    "yq e|eval|ea|eval-all": "@read yq read*",
    "yq": f"{_READS} :subcommands :optional yq read* -i|--inplace|--in-place>rewrite@edit -o|--output-format= -p= -I= "
    "--from-file=read@unknown -r -P|--prettyPrint -e -n -N -M -C",
    "cloc,tokei,scc": f"{_READS} handed* --exclude-dir= --exclude= --by-file --json",
    "shellcheck": f"{_READS} read* -e|--exclude= -f|--format= -s|--shell= -S|--severity= -x",
    "ldd": "read*",
    # No files at all.
    "tr,seq,sleep,whoami,id,groups,logname,uname,which,whereis,basename,dirname,uptime,free,nproc,tty,tput,clear,"
    "locale,cal,factor,numfmt,getconf,users,who,w": f"{_INERT} text*",
    "bc": f"{_READS} read* -l -q",
    "hostname": "0@read :standalone text* -f|--fqdn -s|--short -i -I -d -A",
    "printenv": f"{_READS} 0@unknown printed*",
    # The letter e in a word without a dash, and -E on macOS, show each process's environment.
    "ps": rf"{_READS} text* ~[A-Za-z]*[eE][A-Za-z]*@unknown -o|-O|--format= -o~(?i).*env.*@unknown -p|--pid= --ppid= "
    "-u=? -U|--user= -C= -g=? -t=? -A -a -e -f -F -x -w -l -j -H -L -T -M -m -r -c --sort= --forest --no-headers",
    "pgrep,pidof": f"{_INERT} text* -F|--pidfile=read",
    "date,gdate": rf"{_READS} text* ~(?!\+).*@unknown -d|--date= -f|--file=read -r|--reference=maybe -u|--utc "
    "-I|--iso-8601=? -R|--rfc-email --rfc-3339= -v= -j",
    "man": "@read text* ~.*/.*@unknown -P|--pager=program -H|--html=?program -l>read@unknown -k -f -w -a",
    "getent,logger": "text*",
    # Writers.
    "rm": f"{_EDITS} :deletes :exact remove* -r|-R|--recursive@destroy -f|--force -d|--dir -v|--verbose -i -I",
    "rmdir,unlink,trash,trash-put": f"{_EDITS} :exact remove* -r|-R|--recursive -f|--force -v|--verbose -p|--parents",
    "shred,srm,wipe": "@destroy :exact remove* -f|--force -n= -s=",
    "mv": f"{_EDITS} :exact remove* destination -t|--target-directory=destination>files -S|--suffix=@unknown "
    "-f|--force -n|--no-clobber -v|--verbose -i -u -T ~/dev/null@destroy",
    "cp": f"{_EDITS} read* destination -t|--target-directory=destination>files -S|--suffix=@unknown -f|--force "
    "-r|-R|--recursive -a|--archive -n|--no-clobber -p -v|--verbose -i -u|--update -T ^/dev/(null|zero)@destroy",
    # A later command in the line could reach anywhere through the link.
    "ln": ":exact linked* destination -t|--target-directory=destination>files -s|--symbolic -f|--force",
    "install": "read* destination -t|--target-directory=destination>files -m|--mode= -o= -g= -d|--directory>write "
    "--strip-program=program",
    "mkdir": f"{_EDITS} :builtin write* -m|--mode= -p|--parents -v|--verbose",
    "mkfifo": "write* -m|--mode= -p|--parents",
    "touch": f"{_EDITS} write* -d|--date= -t= -r|--reference=named -a -m -c|--no-create",
    "tee,sponge": f"{_EDITS} 0@read write* -a|--append -i",
    "truncate": "@destroy :deletes :exact write* -s|--size= -r|--reference=named",
    "mktemp": f"{_EDITS} local* -p=write --tmpdir=?write -d|--directory -t -u -q --suffix=",
    "chmod": f"{_EDITS} :exact script write* -R|--recursive@unknown -f|--silent --reference=named>files -v "
    rf"-x|-w|-r>files ^.*s.*|[2-7]\d{{3}}@unknown {_OF_THE_SYSTEM}",
    "chown,chgrp": f":exact script write* -R|--recursive -f|--silent --reference=named>files {_OF_THE_SYSTEM}",
    "dd": ":exact :literal operand* ~of=(?!/dev/(null|stdout)$).*@destroy",
    "sd": f"{_EDITS} 2@read text text rewrite* -f|--flags= -n= -p|--preview>read@read -F|-s|--fixed-strings",
    "patch": ":exact any*",
    # Archives. Unpacking writes files that the command does not name.
    "tar,gtar,bsdtar": ":bundles :standalone :exact read* -f|--file=archive -f~.*:.*@unknown -C|--directory=unpacked "
    "-x|--extract|--get>write@unknown -t|--list@read -c|--create@edit -z|--gzip -j|--bzip2 -J|--xz -v|--verbose "
    "-r|-u|-A|--append|--update|--catenate|--concatenate@unknown --delete@destroy --remove-files>remove@destroy "
    "-T|--files-from=read@unknown -X|--exclude-from=read --exclude= -g|--listed-incremental=write@unknown "
    "--index-file=write@unknown --one-top-level=?write -b= --strip-components= --transform= "
    "-I|--use-compress-program=program --to-command=program --checkpoint=? --checkpoint-action=program "
    "--rsh-command=program -F|--info-script=program",
    "zip": ":exact write read* -m|--move>remove -O|--out=write -x= -P= -TT|--unzip-command=program",
    "unzip": ":exact :ordered read changed* -d=write -x= -P= -l@read -t@read -q",
    "zipinfo": f"{_INERT} read text*",
    "gzip,gunzip,bzip2,bunzip2,xz,unxz": "@edit any* -c|--stdout@read -l|--list@read -t|--test@read -d|--decompress "
    "-k|--keep -f|--force -v -q -#",
}
