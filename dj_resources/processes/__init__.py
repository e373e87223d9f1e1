"""Runs code that holds the GIL in worker processes, so that it uses as many cores as `compute.workers` allows.

A run has one `ProcessPool`. A step reaches it as `task.compute.processes`, and a reader as `stream.context.processes`.
Give it a function from a Polars frame to a Polars frame:

    def extract_texts(pages: pl.DataFrame, options: HtmlOptions) -> pl.DataFrame:
        return pl.DataFrame({"text": [extract(page, options) for page in pages["page"]]}, {"text": pl.String})

    texts = processes.call_on_rows(extract_texts, pages, options, name="HTML extraction")

That gives what `extract_texts(pages, options)` gives, and raises what it raises. The pool decides where it runs:

- It runs on the calling thread until it has taken enough CPU time to repay starting processes. Once they are ready,
  slices of the frame go to a process for the calling thread and to one for each idle worker.
- The function has to be the same object in every call, such as a function at the top of a module. A process imports
  that module, so keep its imports few. The arguments after the frame are pickled for each slice, so keep them small.
- Its result for a row may depend only on that row, and its columns need the same types for every slice.
- It may yield its result in parts, at least one, to bound the memory that it takes in the main process.
- The rows are never pickled. They pass through a scratch file, in Arrow's IPC format.
- If it raises in a process, it is called again on the calling thread, so no exception has to be pickled.
- What it prints, logs and warns of is repeated in the main process.
- If a process dies, the call raises `ProcessCrash`. Let that pass: the runner adds the name of the piece.
  The function can name each row with `position.note_position`, and the error then says which one it died on.

`pool` has the interface. `usage` decides whether a call repays a process, `keeper` how many there are, and `stream`
spreads calls over them. `process` is the main process's handle on one worker, `worker` is the program that a worker
runs, `messages` is what those two exchange, and `output` carries what the code prints.
"""
