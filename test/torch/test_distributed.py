import os
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("torch")


def test_ddp_fsdp2_and_tensor_parallelism_give_the_gradients_of_one_process(tmp_path):
    command = [sys.executable, str(Path(__file__).with_name("ranks.py"))]
    variables = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "LOCAL_WORLD_SIZE": "2"}
    ranks = [
        subprocess.Popen(
            [*command, rank, tmp_path / "store"], env=variables, stdout=subprocess.PIPE, text=True
        )
        for rank in "01"
    ]
    try:
        passed = [rank.communicate(timeout=280)[0].split() for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()
    assert passed == [["data_parallel", "sharded", "tensor_parallel"]] * 2
