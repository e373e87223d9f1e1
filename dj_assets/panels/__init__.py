"""What a stage needs to draw a panel: its own part of the page that `dj-assets report` writes.

A step that has a panel inherits from `step.PanelStep`. It is given a `panel.PanelContext`, and returns a `panel.Panel`,
which names a Jinja template and the values to fill it with. The other modules are tools that any panel may use:
`examples` quotes rows, `histogram` charts a value, and `templates/parts.html` has macros for bars and rows.
"""
