"""`harness serve`."""

import sys
from typing import Annotated

from typer import Option

from harness.cli import stack_options
from harness.core.cards import DEFAULT_MODEL
from harness.core.errors import UsageError


def serve(
    model: stack_options.StackModel = DEFAULT_MODEL,
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any free port.")] = 8080,
    api_key: Annotated[
        str | None, Option(envvar="HARNESS_API_KEY", help="Require this Bearer token.")
    ] = None,
    allow_urls: Annotated[bool, Option("--allow-urls", help="Fetch image URLs.")] = False,
    allow_files: Annotated[bool, Option("--allow-files", help="Read image paths.")] = False,
    max_request_mb: Annotated[int, Option(min=1, help="The largest request, in MiB.")] = 64,
    prompt_cache: Annotated[bool, Option(help="Reuse what recent prompts share.")] = True,
    longest_edge: stack_options.LongestEdge = None,
    dtype: stack_options.Dtype = None,
    trust_remote_code: stack_options.TrustRemoteCode = False,
    fault: Annotated[
        str | None, Option(metavar="NAME", help="Plant one of selftest's faults in the model.")
    ] = None,
) -> None:
    from harness.stack.serve import listen
    from harness.stack.serve.app import Policy, build_app

    if api_key is not None and not api_key.strip():
        raise UsageError("--api-key is empty, which would let anyone in. Give a key or omit it.")
    card = stack_options.stack_card(model, longest_edge, trust_remote_code)
    policy = Policy(
        api_key=api_key,
        allow_urls=allow_urls,
        allow_files=allow_files,
        max_request_bytes=max_request_mb << 20,
    )
    with listen.bind(host, port) as listener:
        model_in_use = stack_options.load_card(card, dtype, prompt_cache=prompt_cache, fault=fault)
        app = build_app(model_in_use, card.name, policy)
        listener.listen()
        print(f"Serving {card.name} at {listen.address(listener)}", file=sys.stderr, flush=True)
        listen.server(app).run([listener])
