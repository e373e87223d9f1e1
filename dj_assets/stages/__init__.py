"""The stages that a dataset's rows pass through. Each is a package here, and none imports another.

In a stage's package, `stage.py` declares its recipe key, the rows that it needs and gives, and the steps that it adds.
`step.py` has those steps. Every command loads both, so they import Polars and Arrow only inside functions. The other
modules do the work on the rows, and are loaded when there is something to compute.

`base` says what a stage declares, and `registry` lists the stages.
"""
