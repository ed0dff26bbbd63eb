"""Import paths that earlier releases showed. Nothing in the harness uses them.

`harness` and `harness.checks` add these folders to their `__path__`, so `faults.py` here is
imported as `harness.faults`.
"""
