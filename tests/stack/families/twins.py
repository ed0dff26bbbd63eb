import functools

from harness import stack
from harness.cases.codes import draw_code
from harness.checkpoints.twins import twin
from harness.core.request import Request, Sampling, assistant, system, user

QUESTION = "What does the card say?"
_WIDE, _TALL = draw_code("B", (300, 110)), draw_code("C", (90, 410))
REQUESTS = {
    name: Request(messages=messages, sampling=Sampling(max_tokens=32))
    for name, messages in {
        "one image": (user(draw_code("A"), QUESTION),),
        "two shapes": (user(_WIDE, "Compare this café", _TALL, "with this."),),
        "second turn": (
            system("Be brief."),
            user(_TALL, QUESTION),
            assistant("A word."),
            user("And this one?", _WIDE),
        ),
    }.items()
}


@functools.cache
def loaded(recipe, layout="transformers"):
    return stack.load(twin(recipe, layout=layout), dtype="float32", prompt_cache=False)
