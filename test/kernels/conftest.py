import sys
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).parent))


@pytest.fixture(params=["sim", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request):
    """Every numerical test runs on the simulator, and again on a Hopper if there is one."""
    return request.param
