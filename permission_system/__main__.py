"""The `permission-system` command."""


def main() -> None:
    from permission_system.cli import cli

    cli(prog_name="permission-system")


if __name__ == "__main__":
    main()
