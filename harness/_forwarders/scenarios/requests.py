from harness.core.request import Request
from harness.scenarios.inputs import *  # noqa: F403
from harness.scenarios.inputs import code_image, describe, image_request

about, card = image_request, code_image


def numbered(number: int, request: Request, detail: str = "") -> str:
    return f"request {number} ({detail or describe(request)})"
