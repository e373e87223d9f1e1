"""The `dj-assets` command. Results go to standard output; progress, warnings and errors go to standard error.

Each subcommand is a function in the module of the same name, and returns the exit code. `arguments` declares the
flags, and `main` calls the function. A subcommand imports slow libraries only at the point where it needs them.
"""
