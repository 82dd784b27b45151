"""Quantizes a language model to fit a size, and says how much was lost.

    result = bitwright.quantize("ibm-granite/granite-4.0-350m", "granite.gguf", size="237MB")
    print(result.bytes, result.kl)

Each function runs the `bitwright` program as a child, so a crash cannot take Python with it.
"""

from ._commands import edit, evaluate, inspect, plan, quantize, report
from ._errors import BitwrightError, BitwrightWarning, InputError, InstallError, RunError
from ._options import EvalOptions, QuantizeOptions
from ._results import Evaluation, Inventory, Plan, Result, StoredTensor

__all__ = [
    "BitwrightError",
    "BitwrightWarning",
    "EvalOptions",
    "Evaluation",
    "InputError",
    "InstallError",
    "Inventory",
    "Plan",
    "QuantizeOptions",
    "Result",
    "RunError",
    "StoredTensor",
    "edit",
    "evaluate",
    "inspect",
    "plan",
    "quantize",
    "report",
]
