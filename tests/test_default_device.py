"""The suite's own rule: the CPU is the default, also on a machine with a GPU."""

import subprocess
import sys

ASK = "import torch; assert torch.accelerator.current_accelerator() is None and not torch.cuda.is_available()"


def test_no_gpu_shows_here_or_in_a_subprocess():
    exec(ASK)
    subprocess.run([sys.executable, "-c", ASK], check=True)
