import pytest


def every_fourth(rows):
    """The others are left to `nox -s exhaustive`, since CI has no time for them."""
    marks = [(), *[pytest.mark.exhaustive] * 3]
    return [pytest.param(row, marks=marks[number % 4]) for number, row in enumerate(rows)]
