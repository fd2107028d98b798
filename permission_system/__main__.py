"""The `permission-system` command."""

import sys


def main() -> None:
    # The hook runs before every tool call, so it must not pay for importing the command line.
    if sys.argv[1:2] == ["hook"] and sys.argv[-1] not in ("-h", "--help"):
        from permission_system.hook.client import run

        run(sys.argv[2:])

    from permission_system.cli import cli

    cli(prog_name="permission-system")


if __name__ == "__main__":
    main()
