"""The `bitwright` command, which becomes the program."""

import os
import sys

from ._errors import InstallError
from ._install import find_program


def main() -> None:
    try:
        program, environment = find_program()
    except InstallError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
    os.execve(program, ["bitwright", *sys.argv[1:]], environment)


if __name__ == "__main__":
    main()
