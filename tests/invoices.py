"""An invoice as a dataset, and engines that read it in one way or another."""

from pathlib import Path

from harness.cases.codes import draw_code
from harness.core.generation import Candidate, Step
from tests.toy import Toy

INVOICE = (
    "Invoice for the repair of the ferry landing and its railings, due within thirty days of "
    "receipt. The total is 1,250 EUR. Thank you for your custom."
)
DEARER = INVOICE.replace("1,250 EUR", "7,250 USD")
REWORDED = INVOICE.replace("railings", "ramp")


def write_invoice(truth=None):
    Path("invoices").mkdir()
    Path("invoices/one.png").write_bytes(draw_code("A", (64, 64)).read())
    if truth:
        Path("invoices/one.gt.txt").write_text(truth)


def saying(text, lead=None):
    """With a `lead`, each word leads the invoice's own by so many nats."""

    class Saying(Toy):
        def answer(self, request):
            answer = super().answer(request.sampled(max_tokens=2))
            if [image.width for image in request.images] != [64]:
                return answer
            steps = []
            for word, true in zip(text.split(), INVOICE.split(), strict=True):
                chosen = Candidate(text=f" {word}", logprob=-0.7)
                rival = Candidate(
                    text=" @" if word == true else f" {true}", logprob=-0.7 - (lead or 0)
                )
                steps.append(Step(chosen=chosen, top=[chosen, rival]))
            steps = steps if lead and request.logprobs else None
            return answer.replace(text=text, finish_reason="stop", steps=steps)

    return Saying
