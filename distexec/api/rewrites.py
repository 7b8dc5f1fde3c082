"""Users' own rewrites."""

from collections.abc import Callable
from typing import Any

from distexec.errors import UsageError
from distexec.planning.settings import users_rewrites


def register_rewrite(
    name: str, pattern: Callable[..., Any], replacement: Callable[..., Any], *, mode: str | None = "fast_run"
) -> None:
    """Replace one elementwise expression by another, as in `lambda x: np.exp(x) * np.exp(x), lambda x: np.exp(2 * x)`.

    It applies in `mode` and the modes above it; with `None`, only where a mode names it, as in `"fast_run,+name"`.
    Registering a name again replaces the rewrite.
    """
    from distexec.rewrite.passes import PASSES, STAGES, Pass, each_node, names  # not at every `import distexec`
    from distexec.rewrite.patterns import pattern_rule

    if not name.isidentifier() or (name in names() and name not in users_rewrites):
        raise UsageError(f"a rewrite needs an identifier that is not a built-in pass or one of {', '.join(STAGES)}")
    if mode not in ("fast_compile", "fast_run", "stabilize", None):
        raise UsageError(f"a rewrite's mode is fast_compile, fast_run, stabilize or None, not {mode!r}")
    new = Pass(name, "canonicalise", mode or "", each_node(pattern_rule((pattern, replacement))))
    PASSES[:] = [p for p in PASSES if p.name != name] + [new]
    users_rewrites.add(name)
