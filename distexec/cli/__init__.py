"""The `distexec` command.

Arguments and a model file or script come in. Results, plans, profiles and reports go out, with an exit status. `main`
picks the command, each of which is a module with `add_arguments` and `run`. A command checks its destinations before
any work, and leaves the work itself to the other packages. The remaining modules hold groups of flags and the
commands' input and output.
"""
