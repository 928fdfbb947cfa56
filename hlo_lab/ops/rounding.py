"""The traits that say how a backend's floats may differ from an op's exact result."""

from enum import Enum, auto


class Rounds(Enum):
    """The error that an op may add to a float."""

    NEVER = auto()
    """Its result is exact."""
    ONCE = auto()
    """It rounds the exact result."""
    APPROXIMATELY = auto()
    """It is a function that may be off by a few units in the last place."""
    EACH_TERM = auto()
    """It sums or multiplies many terms, in any order, and rounds as it goes."""
    COMPONENTWISE = auto()
    """It is exact for operands that are each off by a little of their own size."""
    NORMWISE = auto()
    """It is exact for operands that are off by a little of the size of the whole matrix."""
    UNKNOWN = auto()
    """It is the user's own function, which takes and gives only the declared types."""


class Decides(Enum):
    """How an op's result may jump when its first operand moves by a rounding error."""

    NOTHING = auto()
    BY_STEPS = auto()
    """Between its jumps the result does not depend on that operand, as with `floor`."""
    BY_COMPARING = auto()
    """It jumps where the first operand meets the second."""
    BY_RANK = auto()
    """It jumps where two elements change places."""
    BY_WRAPPING = auto()
    """It is smooth between its jumps, as `remainder` is."""
    BY_SIGN = auto()
    """It keeps little of that operand but its sign, as `sign` and Adam's `g / |g|` do."""
    AT_AN_EDGE = auto()
    """It gives a NaN or an infinity past the edge of its domain, as `sqrt` does below 0."""
    AT_A_BOUND = auto()
    """It does not jump, but hides an error in one direction, as `maximum` does."""
