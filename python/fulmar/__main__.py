"""The `fulmar` command."""

import signal
import sys

from fulmar._native import _run_command


def main() -> int:
    # Python has changed these two, and its handler cannot run until the command has ended.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    return _run_command(["fulmar", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
