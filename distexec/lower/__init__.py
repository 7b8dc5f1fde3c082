"""From a `Placement` to one flat `Program` for each rank: allocate, run, send, receive, wait and free.

A rank's program follows from the `Blueprint` alone, so on a large cluster each rank writes its own. `agenda` lists its
tiles and messages in one order that all ranks share, with sends that never block, so no wait can be circular.
`binding` gives them buffers, in which halos arrive in place, `lodging` puts the parts of a concatenation inside it, and
`lowering` decides when memory is taken or borrowed and receives are posted. `verify` proves from the instructions alone
that they cannot hang, or touch memory that is not theirs.
"""
