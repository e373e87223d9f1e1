"""One HTML page on what a recipe kept and dropped. It reads fresh results, a batch at a time, and stores nothing.

`sections` gathers the facts, the modules beside it each read one kind, and `page` puts them into `templates/`.
"""
