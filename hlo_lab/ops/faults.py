"""What an op raises. Each message is the rest of a sentence that starts with the op's name."""


class Invalid(Exception):
    """The instruction breaks a rule of its opcode.

    `at` is the attribute to point at, if one is at fault.
    """

    def __init__(self, message: str, at: str = "") -> None:
        super().__init__(message)
        self.at = at


class BadAttribute(Invalid):
    """An attribute is missing or cannot be read."""


class Undefined(Invalid):
    """XLA's verifier accepts the instruction, but nothing defines its value. So it cannot run."""


class CallbackFailed(Exception):
    """A Python callback has no function, or its function raised or gave a result that misfits."""


class Unsupported(Exception):
    """The instruction may be valid, but has no value on the reference interpreter."""
