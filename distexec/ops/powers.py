"""Small whole powers of real numbers, by multiplying. `np.power` takes 20 times as long, or 100 for negative ones."""

from dataclasses import dataclass

import numpy as np

from distexec.graph import Arrays, Op, Types
from distexec.ops.elementwise import Elementwise, Pointwise

LARGEST_EXPONENT = 8


def is_real_power(op: Op) -> bool:
    return type(op) is Elementwise and op.ufunc is np.power and op.dtypes[0].char in "fd"


@dataclass(frozen=True)
class WholePower(Pointwise):
    exponent: int

    @staticmethod
    def in_place_of(op: Op, inputs: Arrays) -> tuple[Op, Arrays]:
        """A real power, and its operands, if it has one such exponent for all its bases."""
        if not any(inputs[1].strides) and (exponent := inputs[1].flat[0]) in range(2, LARGEST_EXPONENT + 1):
            return WholePower(int(exponent)), inputs[:1]
        return op, inputs

    def result_types(self, inputs: Types) -> Types:
        return inputs

    def run(self, inputs: Arrays, outputs: Arrays) -> None:
        (power,), (result,) = inputs, outputs
        base = power.copy() if self.exponent.bit_count() > 1 and np.may_share_memory(power, result) else power
        for bit in f"{self.exponent:b}"[1:]:
            power = np.square(power, out=result)
            if bit == "1":
                np.multiply(power, base, out=result)

    @property
    def effort(self) -> str:
        return "division"
