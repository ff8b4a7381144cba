import runpy
from pathlib import Path

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_the_classifier_learns_the_digits(device):
    assert runpy.run_path(str(EXAMPLES / "digits.py"))["train"](device) > 0.95
