"""A track that needs no GPU. Results come from the simulator, and times and mishaps from a script."""

import os
import time

import mlsysc
from mlsysc.compiler import check

MISHAPS = {
    "stages=2": "wrong",
    "stages=3": "fault",
    "stages=4": "crash",
    "stages=5": "hang",
    "stages=6": "late fault",
}


def keys_of(program):
    return program.manifest["variants"][0]["launches"][0]["schedule"].split(",")


def copy_time(program):
    """Best with a width of 128, and then better still if it is persistent."""
    is_wide = "tensor<128xf32>" in program.manifest["source"]
    return 10 - is_wide * (2 + ("persistent=1" in keys_of(program)))


class SimulatedTrack:
    def __init__(self, default, mishaps=False):
        self.arguments, self.mishaps = check.random_arguments(default), mishaps

    def mishap(self, program):
        return next((MISHAPS[key] for key in keys_of(program) if self.mishaps and key in MISHAPS), None)

    def outputs(self, program):
        match self.mishap(program):
            case "fault":
                raise mlsysc.LaunchError("an illegal address")
            case "crash":
                os._exit(3)
            case "hang":
                time.sleep(600)
        result = program(*self.arguments, device="sim")
        result.flat[-1] += self.mishap(program) == "wrong"
        return [result]

    def seconds(self, programs, budget):
        if any(self.mishap(program) for program in programs.values()):
            raise mlsysc.LaunchError("an illegal instruction")
        gains = {"stages=7": 2, "epilogue=direct": 1}
        if any(program.name == "copy" for program in programs.values()):
            return {name: 1e-6 * copy_time(each) for name, each in programs.items()}
        return {
            name: 1e-6 * (10 - sum(gains.get(key, 0) for key in keys_of(each)))
            for name, each in programs.items()
        }
