# ruff: noqa: F821  (lit defines `config`)
from pathlib import Path

from mlsysc.testing.lit import configure

configure(config, __file__, name="mlsysc")
config.substitutions.append(("%examples", str(Path(__file__).resolve().parent.parent / "examples")))
