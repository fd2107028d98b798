"""The command hook that agent programs run before each tool call. It names no host: see `agent_host`.

An event goes from the thin `client` to the `resident` process, which reads it as a `request`. `handling` answers it,
with what `sessions` and `calls` remember. `install` and `doctor` set the hook up and check it.
"""
