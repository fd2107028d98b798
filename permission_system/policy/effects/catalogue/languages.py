"""The Rust, Go, JVM, Ruby, .NET and PHP tool chains, other interpreters, and build tools."""

_RUNS = "@read :runner :interpreter command"
_INSTALLS = "@install local*"
_TASKS = ":tasks :inert any*"
_CARGO_REPORTS = (
    "@query text* --format-version= --no-deps -i|--invert= -e|--edges= -d|--duplicates --depth= --prefix= --workspace "
    "--all-features --limit="
)
_MAVEN_GOALS = (
    r"clean|validate|(test-)?compile|test|package|verify|install|site|dependency:(tree|list|analyze)|\w+:check"
)
_ALWAYS_LOADS_THE_PROJECT = "--help@unknown --version@unknown"
_GO_SETTING = r"GO(PATH|ROOT|OS|ARCH|BIN|MOD|MODCACHE|CACHE|VERSION|FLAGS|WORK|TOOLCHAIN|PRIVATE)|CGO_ENABLED"

COMMANDS = {
    # Version managers and other runners.
    "direnv exec": ":runner :interpreter read command",
    "mise exec|x": ":runner :exact any* -->command",
    "rtk,xcrun,corepack,volta run,fnm exec,stack exec,cabal exec,opam exec": ":runner :interpreter command",
    "rbenv|asdf exec": _RUNS,
    "bundle exec": f"{_RUNS} @check",
    "volta,fnm,nvm,stack,cabal,opam,nix,bundle,rbenv,asdf,direnv,mise": ":subcommands -C|--directory=folder",
    "rbenv versions|version|which,asdf current|which|where,fnm|nvm list|ls|current,volta list|which": "@read text*",
    "volta|fnm|nvm|opam|rbenv|asdf|mise install": _INSTALLS,
    "nix develop|shell": ":runner :exact local* -c|--command=>command",
    "nix-shell": ":runner :exact local* --run|--command=code",
    # Rust.
    "cargo": ":subcommands -h|--help -C=folder --manifest-path=read -p|--package= -F|--features= --target= "
    "--config=config@unknown -Z=@unknown -q|--quiet -v|--verbose --locked --offline --frozen --color= --dry-run "
    "-V@read --list@read",
    "cargo +stable|+beta|+nightly": ":group",
    "cargo build|b|check|c|test|t|clippy|bench|doc|nextest|llvm-cov|tarpaulin|audit|"
    "deny|package|fix|clean|expand|miri": "@check maybe* --target-dir=write",
    "cargo run|r": "@run",
    "cargo fmt": "@edit text* --all --check@check ^--check@check ~(?!--check$).*@unknown",
    "cargo new|init": "@edit write* --lib --bin --name=",
    # They may fetch the index of packages.
    "cargo tree|metadata|search|info": _CARGO_REPORTS,
    "cargo version|locate-project|pkgid|verify-project|read-manifest": "@read text* --workspace",
    "cargo add|remove|rm|install|uninstall|update|fetch|vendor|generate-lockfile": _INSTALLS,
    "cargo publish|owner": "@publish",
    "cargo yank": "@destroy",
    "rustc": "@check any* -V@read -v",
    "rustfmt": "@edit changed* --edition= --check@check",
    "rustup": ":subcommands local*",
    "rustup toolchain|target|component": ":group",
    "rustup show|list|which": "@read text* --installed -v|--verbose",
    "rustup install|update|add|remove|uninstall": _INSTALLS,
    "rustup run": "@read :runner :interpreter text command",
    # Go.
    "go": ":subcommands :long -C=folder -run= -bench= -skip= -tags= -ldflags= -o=write -exec=program "
    "-toolexec=program -vettool=program",
    "go mod|tool|work": ":subcommands",
    "go build|test|vet|clean|fix,go tool cover,go mod verify": "@check maybe*",
    "go run|generate": "@run :interpreter",
    "go version|help|doc": "@read maybe* -m -all -short -src -u",
    "go env": f"@read text* -json -w@unknown -u@unknown 0@unknown ~(?!({_GO_SETTING})$).*@unknown",
    "go list,go mod graph|why": r"@query maybe* -m -u -json -f= -deps -test -e -versions ~.*@.*@unknown",
    "go fmt,go mod init": "@edit maybe*",
    "go get|install,go mod tidy|download|vendor,go work sync": _INSTALLS,
    "gofmt,goimports,gofumpt": "@read :long read* -w>rewrite@edit -l -d -s -e",
    "golangci-lint,staticcheck,govulncheck,gotestsum,golint": "@check maybe*",
    # The JVM.
    "java": "@run :interpreter :long :ordered any* -version@read -jar=source -cp|-classpath=",
    "kotlinc,scalac,ktlint,detekt": "@check any*",
    "javac": "@check :long any* 0@read -version",
    "mvn,mvnw": f":vendored :inert :long any* ~{_MAVEN_GOALS}@check ~(?!({_MAVEN_GOALS})$).*@unknown "
    "~deploy|release:.*@publish -f|-file=read -pl|-projects= -P= -T=",
    "gradle,gradlew": f"{_TASKS} :vendored -p|--project-dir=folder -x|--exclude-task= --tests= --console= "
    "-I|--init-script=source@run",
    "sbt,lein,mill,ant": f"{_TASKS} {_ALWAYS_LOADS_THE_PROJECT}",
    # Ruby.
    "perl,ruby": "@run :interpreter :program :ordered source any* -e=>files -E=>files -i=?>rewrite -I=read -M=? -m=? "
    "-F=? -r=?",
    "bundle install|add|update|remove|lock,gem install|update|uninstall": _INSTALLS,
    # They evaluate the Gemfile.
    "bundle list|show|info|check|outdated": "@check",
    "gem": ":subcommands local*",
    "gem list|contents|which|dependency": "@read text* -l|--local -a|--all -i|--installed",
    "gem search|outdated|info": "@query text* -r|--remote",
    "gem build,rspec,rubocop,standardrb,brakeman,cucumber": "@check maybe* -e|--example=",
    "gem push": "@publish",
    "gem yank": "@destroy",
    "rake": f"{_TASKS} :vendored -f|--rakefile=source@run -e|-E|-p|--execute=@run -r|--require=@run",
    "rails": f":subcommands :vendored {_ALWAYS_LOADS_THE_PROJECT}",
    "rails *": "@check :task :vendored",
    "rails runner|r|console|c|server|s|generate|g": "@run :interpreter",
    "rails routes": "@check",
    "rails db:rollback|db:schema:load": "@destroy",
    # .NET, PHP and others.
    "dotnet": ":subcommands --info@read --list-sdks@read --list-runtimes@read",
    "dotnet build|test|clean|pack|format|msbuild|list": "@check maybe* --filter=",
    "dotnet run|watch": "@run",
    "dotnet restore|add|remove": _INSTALLS,
    "dotnet nuget": ":subcommands",
    "dotnet nuget push": "@publish",
    "php": "@run :interpreter :program :ordered any* -r= -c= -d=@run -l@check -v@read -m@read",
    "composer": f":subcommands -d|--working-dir=folder {_ALWAYS_LOADS_THE_PROJECT}",
    "composer install|update|require|remove|create-project": _INSTALLS,
    "composer show|validate|outdated|audit|why|licenses|dump-autoload": "@check",
    "composer run|run-script": _TASKS,
    "composer *": "@check :task",
    "phpunit,pest,phpstan,psalm,phpcs,phpcbf,php-cs-fixer,pint": "@check maybe* --filter=",
    "lua,rscript,osascript,julia,elixir,xonsh": "@run :interpreter any* -e= -r= -c=",
    "pwsh": ":interpreter any* -e= -r= -c=",
    "swift,zig,dart,flutter,meson": ":subcommands",
    "mix,bazel,bazelisk": f":subcommands {_ALWAYS_LOADS_THE_PROJECT}",
    "swift|zig|flutter|bazel|bazelisk|stack|cabal build|test,dart|mix|meson test|compile,dart|flutter analyze,"
    "dart|mix format,zig fmt,mix credo|dialyzer,meson setup,bazel|bazelisk query": "@check",
    "swift|zig|dart|flutter|mix|bazel|bazelisk|stack|cabal run": "@run",
    "mix deps.get": _INSTALLS,
    "mix ecto.reset|ecto.rollback": "@destroy",
    "xcodebuild": "@check :long local* -version@read -showsdks@read -exportArchive@unknown",
    # Build tools.
    "make,gmake": f"{_TASKS} 0@check -C|--directory=folder -f|--file|--makefile=read@run -E|--eval=@run -n -k -s -B",
    "ninja": f"{_TASKS} 0@check -C=folder -f=read@run -j= -k= -t=@unknown",
    "just,task": f"{_TASKS} -l|--list|--summary@check -f|--justfile|--taskfile=source@unknown "
    "-d|--working-directory|--dir=folder -c|--command=>command@unknown --shell=program --set=text,text@unknown",
    "cmake": "@check any* -E=>command@unknown -P=source@run --install=any@unknown -t|--target=task -G= -D=",
    "ctest,gcc,g++,cc,c++,clang,clang++,clang-tidy,cppcheck,swiftlint,actionlint": "@check any* -o=write "
    "-wrapper=program",
    "clang-format": "@read :long read* -i>rewrite@edit -style= -dry-run -n -Werror",
    "shfmt": "@read :long read* -w>rewrite@edit -l -d -s -i= -ci -bn",
}
