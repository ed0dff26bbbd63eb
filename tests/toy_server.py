"""The toy engine behind OpenAI's chat route, with the habits of real servers."""

import base64
import json
import random
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from pydantic import ValidationError

from harness.core.engine import RequestError
from harness.core.generation import Probe
from harness.core.request import Image, Message, Request, Sampling
from tests.toy import IMAGE_TOKENS, Toy

OPENING = [
    "",
    "Let",
    "me",
    "look",
    "at",
    "this",
    "closely,",
    "and",
    "think",
    "about",
    "what",
    "it",
    "is",
    "that",
    "I",
    "am",
    "asked",
    "to",
    "do.",
]
THOUGHT_WORDS, ANSWER_WORDS = 30, 60
# The toy cannot read, so these are the scenarios that need no page.
WITHOUT_PAGES = ("--scenario", "load,repeat,swap,chat,params,stream,concurrent,images,long")
USAGES = {
    "honest": lambda prompt, images, completion: (prompt, completion),
    "no images": lambda prompt, images, completion: (prompt - images * IMAGE_TOKENS, completion),
    "constant": lambda *_: (10, 10),
    "zero": lambda *_: (0, 0),
}


def varying(engine, noise=0.01, seed=0):
    """Batching moves every logit a little, so that now and then a near tie goes the other way."""
    rng = random.Random(seed)

    class Varying(engine):
        def logits(self, context, ids):
            return [logit + rng.gauss(0, noise) for logit in super().logits(context, ids)]

    return Varying


class ToyServer(ThreadingHTTPServer):
    """`thinks` is "field" for reasoning_content, or "tags" for <think> in the text."""

    def __init__(self, engine=Toy, *, thinks=None, usage="honest", logprobs=True):
        super().__init__(("127.0.0.1", 0), Handler)
        self.toy, self.thinks, self.usage, self.logprobs = engine(None), thinks, usage, logprobs
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.bodies = []
        self.lock = threading.Lock()

    def answer(self, body):
        """The reasoning, the generation and the usage."""
        request = read(body)
        limit = request.sampling.max_tokens
        thinks = self.thinks and body.get("chat_template_kwargs", {}).get("enable_thinking", True)
        opening = OPENING[1 : limit + 1] if thinks else []
        with self.lock:
            self.bodies.append(body)
            thought = min(limit - len(opening), THOUGHT_WORDS) if thinks else 0
            room = min(limit - len(opening) - thought, ANSWER_WORDS if self.thinks else limit)
            asked = request.sampled(max_tokens=max(thought, 1), stop=())
            musing = self.toy.answer(asked).text if thought else ""
            answer = self.toy.generate(request.sampled(max_tokens=max(room, 1)), Probe())
        count = len(opening) + thought + room
        if not room:
            answer = answer.replace(text="", finish_reason="length")
        if count < limit:
            answer = answer.replace(finish_reason="stop")
        if thinks or not self.logprobs:
            answer = answer.replace(steps=None)
        counts = USAGES[self.usage](answer.prompt_tokens, len(request.images), count)
        usage = dict(zip(("prompt_tokens", "completion_tokens"), counts, strict=True))
        reasoning = " ".join(opening) + musing
        if thinks and self.thinks == "tags":
            text = f"<think>{reasoning}{'</think>' if room else ''}{answer.text}"
            return "", answer.replace(text=text), usage
        return reasoning, answer, usage


def read(body):
    def part(given):
        if "text" in given:
            return given["text"]
        return Image.of(base64.b64decode(given["image_url"]["url"].partition(",")[2]))

    def parts(content):
        return [content] if isinstance(content, str) else [*map(part, content)]

    sampling = {name: value for name, value in body.items() if name in Sampling.model_fields}
    return Request(
        messages=[Message(role=m["role"], parts=parts(m["content"])) for m in body["messages"]],
        sampling=Sampling(**sampling | {"top_k": max(body.get("top_k", 0), 0)}),
        logprobs=body.get("top_logprobs", 0),
    )


def scored(step):
    def token(candidate):
        return {"token": candidate.text, "logprob": candidate.logprob}

    return token(step.chosen) | {"top_logprobs": [*map(token, step.top)]}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        listed = {"data": [{"id": "toy", "owned_by": "vllm"}]}
        self.reply(200 if self.path == "/v1/models" else 404, json.dumps(listed))

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path != "/v1/chat/completions":
            return self.reply(404, "{}")
        try:
            reasoning, answer, usage = self.server.answer(body)
        except ValidationError as error:
            return self.reply(400, json.dumps({"error": str(error)}))
        except RequestError as error:
            status = {"refused": 400, "unreachable": 502}.get(error.failure.kind, 500)
            return self.reply(status, json.dumps({"error": str(error)}))
        ending = {
            "finish_reason": answer.finish_reason,
            "logprobs": {"content": [*map(scored, answer.steps or ())]},
        }
        if not body["stream"]:
            message = {"content": answer.text, "reasoning_content": reasoning}
            whole = {"choices": [{"message": message} | ending], "usage": usage}
            return self.reply(200, json.dumps(whole))
        deltas = [
            {field: text[start : start + 4]}
            for field, text in (("reasoning_content", reasoning), ("content", answer.text))
            for start in range(0, len(text), 4)
        ]
        events = [{"choices": [{"delta": delta}]} for delta in deltas]
        events.append({"choices": [{"delta": {}} | ending], "usage": usage})
        lines = "".join(f"data: {json.dumps(event)}\n\n" for event in events)
        return self.reply(200, lines + "data: [DONE]\n\n", "text/event-stream")

    def reply(self, status, text, kind="application/json"):
        with suppress(ConnectionError):  # a cancelled stream
            self.send_response(status)
            self.send_header("Content-Type", kind)
            self.end_headers()
            self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


@contextmanager
def serving(engine=Toy, **habits):
    with ToyServer(engine, **habits) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
