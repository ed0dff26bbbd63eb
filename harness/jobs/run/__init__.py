"""Planning, execution, the run record and the gate."""
