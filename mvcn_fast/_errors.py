"""The one exception for mistakes that a user can mend."""


class MVCNError(ValueError):
    """Bad input. The message names the cause and the remedy, and the command line prints it as it is."""
