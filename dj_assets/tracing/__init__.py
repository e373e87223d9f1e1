"""What a stage needs to tell `dj-assets explain` what it did to one row.

A step with something of its own to say inherits from `step.ExplainingStep`. It is given a `row.TracedRow`, and returns
an `event.Event`. Any other step is described by `event.basic_event`: the row was kept, set aside, or replaced.
"""
