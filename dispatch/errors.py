"""The error for input that is refused before launch."""

__all__ = ["InputError", "require_range"]


class InputError(ValueError):
    """An argument breaks the operator's contract or does not fit the machine. Nothing was launched."""


def require_range(name: str, value: int, low: int, high: int, hint: str = "") -> None:
    if not low <= value <= high:
        allowed = str(low) if low == high else f"{low} to {high}"
        raise InputError(f"{name} is {value}; allowed: {allowed}" + (f" ({hint})" if hint else ""))
