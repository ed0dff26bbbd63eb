"""A server that takes tools, with a template of our own. It reads the cue, and needs no weights."""

import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from transformers.utils.chat_template_utils import render_jinja_template

from harness.checkpoints.twins.copying import MEMORY
from harness.checkpoints.twins.dictated import Dictated

TEMPLATE = """\
{% if tools %}<|system|>{{ tools | tojson }}<|end|>{% endif %}
{% for message in messages %}<|{{ message.role }}|>
{%- if message.reasoning_content %}<think>{{ message.reasoning_content }}</think>{% endif %}
{% if message.content is string %}{{ message.content }}{% else %}
{% for part in message.content or () %}{{ part.text or '<|picture|>' }}{% endfor %}{% endif %}
{% for call in message.tool_calls or () %}<call>CALL</call>{% endfor %}<|end|>
{%- if loop.first and enable_thinking is false %}<|system|>Be quick.<|end|>{% endif %}
{% endfor %}
{% if add_generation_prompt %}<|assistant|>{% endif %}"""
AS_JSON = "{{ call.function | tojson }}"
AS_TAGS = (
    "{{ call.function.name }}"
    "{% for value in call.function.arguments.values() %}<v>{{ value }}</v>{% endfor %}"
)
SPECIAL = [f"<|{name}|>" for name in ("end", "system", "user", "assistant", "tool", "picture")]
PLAIN = ["<think>", "</think>", "<call>", "</call>"]
READING = {
    "start_anchor": "<|assistant|>",
    "fields": {
        "reasoning_content": {"open": "<think>", "close": "</think>"},
        "tool_calls": {
            **{"open": "<call>", "close": "</call>", "repeats": True, "content": "json"},
            "transform": {"type": "function", "function": "{content}"},
        },
        "content": {},
    },
}


def write_source(folder, call=AS_JSON):
    """The settings of a checkpoint, from which a twin takes its template."""
    added = [{"content": token, "special": token in SPECIAL} for token in (*SPECIAL, *PLAIN)]
    settings = {"eos_token": "<|end|>", "added_tokens_decoder": dict(enumerate(added))}
    settings |= {"response_template": READING} if call == AS_JSON else {}
    folder.mkdir()
    (folder / "config.json").write_text('{"model_type": "idefics3"}')
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    (folder / "chat_template.jinja").write_text(TEMPLATE.replace("CALL", call))
    return folder


class ToolServer(ThreadingHTTPServer):
    """`before` spoils a request's body, and `after` a reply's choice, given the body."""

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), Handler)
        self.twin, self.url = Dictated(folder), f"http://127.0.0.1:{self.server_port}/v1"
        self.mend()

    def mend(self):
        self.before, self.after = lambda body: None, lambda choice, body: None

    def prompt(self, body):
        for message in body["messages"]:
            for call in message.get("tool_calls", ()):
                call["function"]["arguments"] = json.loads(call["function"]["arguments"])
        [text], _ = render_jinja_template(
            [body["messages"]],
            tools=body.get("tools"),
            chat_template=self.twin.template.source,
            add_generation_prompt=True,
            **body.get("chat_template_kwargs", {}),
        )
        return text.replace("<image>", "<image>" * 16)

    def said(self, prompt, body):
        """The text, and whether the limit cut it."""
        ids = [ord(shadow) - 0xE000 for shadow in re.findall("[\ue000-\uf8ff]", prompt)]
        ids = ids[MEMORY + 1 :] or self.twin.encode("<|end|>")
        end = ids.index(*self.twin.encode("<|end|>"))
        if budget := body.get("thinking_budget_tokens"):
            ids = ids[: budget + 1] + ids[end + 1 + MEMORY :]
            end = len(ids) - 1
        return self.twin.decode(ids[: min(end, body["max_tokens"])]), body["max_tokens"] <= end

    def answer(self, body):
        self.before(body)
        prompt = self.prompt(body)
        text, is_cut = self.said(prompt, body)
        thought = re.match(r"<think>(.*?)(</think>|$)", text, re.DOTALL)
        rest, calls = text[thought.end() :] if thought else text, []
        if body.get("tools") and body.get("tool_choice") != "none" and not is_cut:
            while "<call>" in rest:
                before, _, after = rest.partition("<call>")
                call, end = json.JSONDecoder().raw_decode(after)
                rest = before + after[end:].removeprefix("</call>")
                function = {"name": call["name"], "arguments": json.dumps(call["arguments"])}
                calls.append({"index": len(calls), "id": f"id{len(calls)}", "function": function})
        if isinstance(named := body.get("tool_choice"), dict):
            for call in calls:
                call["function"]["name"] = named["function"]["name"]
        message = {
            "content": rest,
            "reasoning_content": thought and thought[1],
            "tool_calls": calls,
        }
        ending = "length" if is_cut else "tool_calls" if calls else "stop"
        choice = {"message": message, "finish_reason": ending}
        self.after(choice, body)
        if body["stream"]:
            choice["delta"] = choice.pop("message")
        return {"choices": [choice], "usage": {"prompt_tokens": len(self.twin.encode(prompt))}}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        # As llama-server, whose dialect has a thinking budget.
        listed = {"data": [{"id": "twin", "owned_by": "llamacpp"}]}
        self.send(200 if self.path == "/v1/models" else 404, listed)

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path != "/v1/chat/completions":
            return self.send(404, {"error": "no such route"})
        return self.send(200, self.server.answer(body), body["stream"])

    def send(self, status, reply, stream=False):
        text = f"data: {json.dumps(reply)}\n\ndata: [DONE]\n\n" if stream else json.dumps(reply)
        self.send_response(status)
        self.send_header("Content-Type", "text/event-stream" if stream else "application/json")
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


@contextmanager
def serving(folder):
    with ToolServer(folder) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
