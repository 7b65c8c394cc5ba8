from mlsysc.testing.lit import configure

configure(config, __file__)  # noqa: F821  (lit defines `config`)
