from harness.scenarios.inputs import *  # noqa: F403
from harness.scenarios.inputs import code_image, image_request

about, card = image_request, code_image
