"""The command line."""

from pdrl.cli.commands import main as main
