"""`python -m mlsysc`, for environments whose scripts are not on PATH."""

from mlsysc.tools.cli import main

if __name__ == "__main__":
    main()
