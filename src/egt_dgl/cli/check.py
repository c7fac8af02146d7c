"""The command `egt check` tests this machine's kernels against plain PyTorch."""

from argparse import Namespace

from tabulate import tabulate
from tqdm import tqdm

from egt_dgl.attention.backends.choice import choose_backend
from egt_dgl.cli.info import facts
from egt_dgl.training import devices
from egt_dgl.training.machine_check import Outcome, checks


def main(arguments: Namespace) -> int:
    """Run every check on the device, print a table of them, and return 1 if any fails."""
    print(f"```\n{facts()}\n```\n")
    device = devices.choose_device(arguments.device)
    backend, rows = choose_backend("auto", device), []
    for name, check in tqdm(list(checks(device, backend)), disable=None, leave=False):
        try:
            outcome = check()
        except Exception as error:  # whatever went wrong belongs in the bug report, with the other checks
            outcome = Outcome(False, f"{type(error).__name__}: {' '.join(str(error).split())[:200]}")
        rows.append((name, "ok" if outcome.passed else "FAILED", outcome.measured))
    print(tabulate(rows, ["Check", "Result", "Measured"], tablefmt="github"))
    passed = sum(result == "ok" for _, result, _ in rows)
    print(f"\n{passed} of {len(rows)} checks passed on {devices.describe(device)}, with the kernel {backend!r}.")
    print("Errors are relative, against float64." + " Only CUDA captures epochs." * (device.type != "cuda"))
    return int(passed < len(rows))
