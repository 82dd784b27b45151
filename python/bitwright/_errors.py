"""What goes wrong."""


class BitwrightError(Exception):
    """The base of every error of bitwright's own."""


class InputError(BitwrightError, ValueError):
    """The call or its input is wrong, and OUT is as it was. The command's exit status 2."""


class RunError(BitwrightError, RuntimeError):
    """The run failed. Where it can, the same call goes on from the last finished layer."""


class InstallError(BitwrightError):
    """The program cannot start: it is missing, or `torch` is not the one that it was built for."""


class BitwrightWarning(UserWarning):
    """Something to know about the result, such as a fallback that was taken."""
