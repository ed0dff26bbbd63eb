import asyncio
import base64
import io
import os
from typing import List, Literal, Optional

import openai
from PIL import Image
from pydantic import BaseModel, Field


class Seat(BaseModel):
    row: Literal["F", "G"]
    number: int = Field(..., description="As printed", ge=1)


class Ticket(BaseModel):
    """What a ticket says."""

    seats: List[Seat]
    door: Optional[str] = None
    prices: dict[str, float] | None = None


def jpeg(image, side):
    buffer = io.BytesIO()
    image.convert("RGB").resize((side, image.height // 2), Image.LANCZOS).save(buffer, format="JPEG")
    return f"data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}"


async def ask(client, *images):
    parts = [{"type": "image_url", "image_url": {"url": jpeg(one, 40)}} for one in images]
    schema = {"name": "ticket", "schema": Ticket.model_json_schema()}
    stream = await client.chat.completions.create(
        model="other",
        messages=[{"role": "user", "content": [*parts, {"type": "text", "text": f"Read {len(parts):02d}."}]}],
        response_format={"type": "json_schema", "json_schema": schema},
        top_p=openai.NOT_GIVEN,
        stream=True,
    )
    async for chunk in stream:
        print(chunk)


async def main():
    async with openai.AsyncOpenAI(base_url=os.environ["URL"], api_key="sk-in-the-paste") as client:
        await asyncio.gather(ask(client, Image.open("sign.png"), Image.new("RGB", (64, 64), "red")))


asyncio.run(main())
