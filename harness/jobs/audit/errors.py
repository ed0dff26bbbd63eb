"""How a check of the audit says that it has no judgement."""

from harness.core.errors import HarnessError


class NotApplicableError(Exception):
    """The checkpoint has nothing that the check could look at. It is a skip."""


class NotJudgedError(HarnessError):
    """There is something to judge, and we cannot. The audit cannot pass."""
