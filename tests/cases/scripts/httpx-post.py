import base64
import json
import os

import httpx

with open("./sign.png", mode="rb") as f:
    image = str(base64.b64encode(f.read()), "utf-8")
payload = {"model": os.environ.get("MODEL", "other"), "prompt": "Read.", "options": {}}
payload["images"] = [image]
payload["options"].update(num_ctx=4096, stop=("a", "b"))
with httpx.Client(base_url=os.environ["URL"].removesuffix("/v1")) as session:
    headers = {"Authorization": "Bearer sk-in-the-paste"}
    with session.stream("POST", "/api/generate?key=sk-in-the-paste", content=json.dumps(payload).encode(), headers=headers) as reply:
        for line in reply.iter_lines():
            print(json.loads(line)["response"])
