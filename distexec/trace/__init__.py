"""Tracing: from a call of the user's function to graphs of array operations.

In come a Python function and its arguments. Out go segments, which are the operations recorded so far and the values
to keep from them. A `Runner` computes each segment, and the function's results return as real arrays.

The method is lazy evaluation by operator overloading. `invocation` replaces the arguments with `lazy` arrays, each a
view of a `cell` that its aliases share. NumPy's protocols bring every call on them to the `tracer`, which looks it up
in the `registry` and records steps, or has NumPy do it (`fallback`). A write gives the cell a new value, so the graph
is in static single assignment form. A `segment` ends when Python needs a value, or where `cuts` divides a long loop.
`structure` turns it into a graph, and into the key under which its plan is cached. Calls that recur are recorded by
`replay`, and the `ledger` leaves lines on which tracing does not pay to NumPy. If a step raises when it is run, the
`journal` takes back what came after it.

Libraries must get real arrays. So `splicing` instruments the user's bytecode with `hooks`, which `export` the operands
of foreign calls and adopt their large results. After the call, `escapes` replaces the lazy arrays that are left.
"""
