import os
from typing import Optional

from openai import OpenAI
from pydantic import BaseModel, Field


class Seat(BaseModel):
    number: int
    row: Optional[str] = None


class Ticket(BaseModel):
    first: Seat = Field(description="The one on the left")
    others: list[Seat]


client = OpenAI(base_url=os.environ["URL"], api_key="sk-in-the-paste")
try:
    client.chat.completions.parse(model="other", messages=[{"role": "user", "content": "Read."}], response_format=Ticket)
except ValueError as error:
    print(error)
