"""The exceptions that mlsysc raises. Their text is complete and ready to show to a user."""


class Error(Exception):
    """Any failure that mlsysc reports."""


class CompileError(Error):
    """The input, the schedule or a pass was refused."""


class LaunchError(Error):
    """A program could not be loaded or run with these arguments on this device."""


class HazardError(Error):
    """The simulator found a race, a deadlock or another misuse of the hardware."""
