"""From a `Placement` to one flat `Program` for each rank: allocate, run, send, receive, wait and free.

`buffers` gives the overlapping regions of a value on a rank one buffer, so that halos arrive in place, and lets a
result take over an operand's storage after its last use. `lowering` writes all ranks' instructions in one global
order, with sends that never block, so no wait can be circular. `verify` proves from the instructions alone that they
cannot hang, or touch memory that is not theirs.
"""
