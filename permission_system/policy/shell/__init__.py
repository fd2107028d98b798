"""Reads a shell command line, without running it, into the commands it would run and the files it would use.

It goes in three steps.

1. Parse. `words` and `lexer` cut the text into items, and `grammar` nests them. `syntax` has the result's types.
2. Interpret. The script is followed through every branch, as if it ran, with sets of possible values in place of
   values: the folders that the shell may be in, and what each variable may hold. `expansion` turns words into such
   values, and `usage` sorts a command's words by its entry in the catalogue. What is found is a list of accesses.
3. Match. `matching` finds the `bash` rule for each command.

One object does the second step, since shell code nests: a line holds commands, and a command such as `sudo`, `xargs`
or `sh -c` holds a command or a line. Its class is built in four layers, each of which extends the one before:

    state.ShellState         the folders and variables, and the accesses found so far
    wrappers.WrapperReader   commands that run other commands
    commands.CommandReader   one simple command: its options, operands and files
    lines.LineReader         a whole script: control flow, substitutions and redirects. Start at `accesses_of`

A layer reaches a later one only through three abstract methods: `run_command`, `run_code` and `effect_here`. The rest
are helpers: `effects` settles a command's effect, `files` and `traversals` find the files that it names or would
reach in a folder, and `languages` reads the sed, awk, SQL and other code in its arguments.

Doubt never allows. Code that cannot be read asks, as `<unknown-code>`. The mild effects (`read`, `query`, `edit`) need
proof in bash and zsh alike, and are `unknown` without it. Work is counted in a `Budget`, past which a line is refused.
"""
