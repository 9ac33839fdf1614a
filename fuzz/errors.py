"""What stops a search without being a failure of the test."""


class UsageError(Exception):
    """A target, an option or a file that cannot be used."""


class Nondeterministic(UsageError):
    def __init__(self, symptom: str) -> None:
        super().__init__(symptom)

    def __str__(self) -> str:
        return (
            f"the test is not deterministic: {self.args[0]}. Seed its random numbers, and keep time, "
            "set order and state from earlier calls out of it"
        )


class ReplayMismatch(UsageError):
    """The test no longer makes the steps that the replay was recorded from."""
