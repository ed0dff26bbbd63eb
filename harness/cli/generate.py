"""`harness generate`."""

import sys
from pathlib import Path
from typing import Annotated

from pydantic import ValidationError
from typer import Argument, Option

from harness.cli import stack_options
from harness.cli.options import pairs
from harness.core.cards import DEFAULT_MODEL
from harness.core.errors import UsageError, describe_invalid
from harness.core.plain import DEFAULT_PENALTY_WINDOW
from harness.core.request import Request, Sampling, system, user
from harness.core.text import printable


def generate(
    text: Annotated[
        str | None, Argument(metavar="[PROMPT]", help="By default, the card's prompt.")
    ] = None,
    model: stack_options.StackModel = DEFAULT_MODEL,
    image: Annotated[list[str] | None, Option(help="A path, URL or data URI; repeatable.")] = None,
    prompt: Annotated[str | None, Option(help="The same as PROMPT.")] = None,
    system_prompt: Annotated[str | None, Option("--system", help="A system prompt.")] = None,
    max_tokens: int = 512,
    temperature: Annotated[float, Option(help="0 is greedy.")] = 0.0,
    top_k: Annotated[int, Option(help="0 is off.")] = 0,
    top_p: float = 1.0,
    min_p: float = 0.0,
    seed: int = 0,
    repetition_penalty: float = 1.0,
    frequency_penalty: float = 0.0,
    presence_penalty: float = 0.0,
    penalty_window: Annotated[
        int, Option(help="Tokens that the penalties look back over; 0 is all.")
    ] = DEFAULT_PENALTY_WINDOW,
    penalize_prompt: Annotated[bool, Option(help="Count the prompt as history.")] = False,
    logit_bias: Annotated[list[str] | None, Option(metavar="ID=BIAS", help="Repeatable.")] = None,
    stop: Annotated[list[str] | None, Option(help="End before this text; repeatable.")] = None,
    logprobs: Annotated[int, Option(help="The likeliest tokens to list in --json.")] = 0,
    prefill_step: Annotated[int | None, Option(help="Prompt tokens read at once.")] = None,
    longest_edge: stack_options.LongestEdge = None,
    dtype: stack_options.Dtype = None,
    trust_remote_code: stack_options.TrustRemoteCode = False,
    as_json: Annotated[bool, Option("--json", help="Print the whole generation as JSON.")] = False,
) -> None:
    settings = {name: value for name, value in locals().items() if name in Sampling.model_fields}
    settings |= {"logit_bias": pairs("--logit-bias", logit_bias), "stop": stop or ()}
    from harness import stack
    from harness.cases.images import open_upright

    if text is not None and prompt is not None:
        raise UsageError(f"There are two prompts, {text!r} and {prompt!r}. Give one.")
    asked = prompt if text is None else text
    if asked is None and not image:
        raise UsageError("There is nothing to answer. Give a prompt, an --image or both.")
    if asked and not image and len(asked) < 200 and Path(asked).suffix and Path(asked).is_file():
        raise UsageError(f"The prompt {asked!r} is a file. Pass an image as --image {asked}.")
    card = stack_options.stack_card(model, longest_edge, trust_remote_code)
    images = [stack.image(source) for source in image or ()]
    for source, loaded in zip(image or (), images, strict=True):
        try:
            open_upright(loaded.read())
        except UsageError as error:
            raise UsageError(f"{source!r:.200}: {error}") from error
    turn = user(*images, card.prompt if asked is None else asked)
    try:
        sampling = Sampling.model_validate(settings)
        request = Request(
            messages=(system(system_prompt), turn) if system_prompt else (turn,),
            sampling=sampling,
            logprobs=logprobs,
            prefill_step=prefill_step,
        )
    except ValidationError as error:
        raise UsageError(describe_invalid(error)) from error

    shown = printable if sys.stdout.isatty() else str
    for chunk in stack_options.load_card(card, dtype, prompt_cache=False).stream(request):
        if not as_json:
            print(shown(chunk.text), end="\n" if chunk.generation else "", flush=True)
        elif chunk.generation:
            print(chunk.generation.model_dump_json(indent=2, exclude_none=True))
        if chunk.generation and chunk.generation.finish_reason == "length" and not as_json:
            count = chunk.generation.completion_tokens
            limit = "--max-tokens" if count == max_tokens else "the model's context"
            print(f"Cut off after {count} tokens by {limit}.", file=sys.stderr)
