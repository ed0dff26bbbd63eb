"""Makes twins for a parent process: a line of JSON comes in, and one goes out."""

import json
import os
import signal
import sys
import warnings
from pathlib import Path

from harness.checkpoints.twins.generic.source import Source
from harness.core.errors import UsageError


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # libraries print
    warnings.simplefilter("ignore")
    import transformers

    from harness.checkpoints.twins.generic.make import installed_types, make

    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    transformers.logging.disable_progress_bar()
    for line in sys.stdin:
        job, reply = json.loads(line), dict[str, object]()
        try:
            if job:
                real = Path(job["source"]) if job["source"] else None
                source = Source(
                    job["name"], job["type"], real, tuple(job["variants"]), job["is_vendors"]
                )
                make(source, job["seed"], Path(job["folder"]), sees=job["sees"])
            else:
                reply["types"] = installed_types()
        except UsageError as error:
            reply["usage"] = str(error)
        except Exception as error:  # any model's code can raise anything
            reply["failure"] = " ".join(str(error).split())[:300] or type(error).__name__
        print(json.dumps(reply), file=replies, flush=True)


main()
