"""Roughly how fast a core is, for the choices that are not worth a measurement or must not depend on one."""

NOMINAL_RATES = {
    **{"arithmetic": 5e-12, "division": 4e-11, "function": 1.2e-10},
    **{"numpy arithmetic": 2e-11, "numpy division": 8e-11, "numpy function": 4e-10},
    **{"product": 5e-12, "factor": 2e-11, "sequential": 2e-9, "sort": 5e-10, "fft": 5e-10},
    **{"call": 1e-6, "task": 4e-6, "cache": 2e-11, "memory": 8e-11},
}
"""Seconds for a unit of each kind of work, as in a profile. A kind that is not here is a user's task."""
