"""The `trtcy` command."""

import argparse
import logging
import sys
from collections.abc import Sequence

from trtcy._version import __version__
from trtcy.cli import abi, doctor, run
from trtcy.errors import Error
from trtcy.text import printable


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    parser = argparse.ArgumentParser(prog="trtcy", description="Run TensorRT engines.")
    parser.add_argument("--version", action="version", version=f"trtcy {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, module in (("run", run), ("doctor", doctor), ("abi", abi)):
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        command.add_argument("-v", "--verbose", action="store_true", help="show the log")
        command.set_defaults(execute=module.execute)
        module.declare(command)
    options = parser.parse_args(arguments)
    logging.basicConfig(
        format="%(name)s: %(message)s", level=logging.INFO if options.verbose else logging.ERROR
    )
    try:
        options.execute(options)
    except (Error, OSError) as error:
        print(f"trtcy: {printable(str(error))}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
