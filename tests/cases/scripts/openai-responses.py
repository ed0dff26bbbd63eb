import os
from base64 import b64encode
from pathlib import Path

from openai import OpenAI as Client

data = b64encode(Path("sign.png").read_bytes()).decode("ascii")
Client(base_url=os.environ["URL"], api_key="sk-in-the-paste").responses.create(
    model="other",
    instructions="Be brief.",
    input=[{"role": "user", "content": [{"type": "input_image", "image_url": "data:image/png;base64," + data}]}],
    reasoning={"effort": "low"},
)
