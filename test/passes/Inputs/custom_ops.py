"""An op whose expansion builds the op again."""

from dataclasses import dataclass

from mlsysc.passes import kit


@kit.register_op("test.double")
@dataclass(frozen=True)
class Double:
    times: int = 1

    def result_type(self, x):
        return x

    def evaluate(self, x):
        return x * 2**self.times

    def expand(self, target, x):
        return x + x if self.times == 1 else kit.custom_op(Double(self.times - 1), x + x)
