import base64, mimetypes, os
from pathlib import Path

from openai import OpenAI

PROMPT = """Read the {what}.
Answer in ```json fences."""
client = OpenAI(base_url=os.environ["URL"], api_key=os.getenv("KEY", "sk-in-the-paste"))


def encode_image(path: str) -> str:
    with open(path, "rb") as file:
        return base64.b64encode(file.read()).decode("utf-8")


def as_part(path, detail=None):
    kind, _ = mimetypes.guess_type(path)
    url = {"url": "data:%s;base64,%s" % (kind, encode_image(path))}
    if detail is not None:
        url["detail"] = detail
    return {"type": "image_url", "image_url": url}


def main(limit=2**5):
    content = [as_part(Path(__file__).parent / name) for name in ("sign.png", "sign.png")]
    content.append({"type": "text", "text": PROMPT.format(what="sign")})
    messages = [{"role": "system", "content": "Be brief. " * 2}]
    messages += [dict(role="user", content=content)]
    sampling = {"temperature": 0.0, "seed": None, "max_tokens": limit}
    for attempt in range(3):
        try:
            reply = client.chat.completions.create(
                model=client.models.list().data[0].id,
                messages=messages,
                timeout=30,
                extra_headers={"X-Key": "sk-in-the-paste"},
                extra_body={"top_k": -1, "max_tokens": limit + 1},
                **sampling,
            )
            print(f"{attempt}: {reply.choices[0].message.content}", messages)
            if reply.choices:
                break
        except Exception:
            continue


if __name__ == "__main__":
    main()
