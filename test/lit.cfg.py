# ruff: noqa: F821  (lit defines `config`)
import shlex
from pathlib import Path

from mlsysc.testing.lit import configure

configure(config, __file__, name="mlsysc")
config.substitutions.append(("%examples", shlex.quote(str(Path(__file__).resolve().parents[1] / "examples"))))
