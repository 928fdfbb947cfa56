"""What an input with no module in it seems to be."""

import re

HOW_TO_DUMP = (
    "To get a dump, run again with XLA_FLAGS=--xla_dump_to=FOLDER and open that folder. "
    "In JAX, hl.load(f, args=(x,)) needs no dump."
)

_LOOKED_AT = 2**20
_SIGNS = (
    (rb"\A\s*\Z", "empty"),
    (rb"(?s)\APK\x03\x04.{26}(?:run\.json|module\.hlo|arrays/)", "a saved run, for hl.load_run"),
    (rb"\APK\x03\x04|(?s:\A.{257}ustar)", "an archive, which has to be unpacked first"),
    (rb"\A\x28\xb5\x2f\xfd", "compressed with Zstandard, which has to be undone first"),
    (rb"\A(?:\x89PNG|\xff\xd8\xff|%PDF|GIF8)", "a picture, and the text itself is needed"),
    (rb"\A\x7fELF", "compiled machine code"),
    (rb"\A\x93NUMPY", "a NumPy array"),
    (rb"\Aversion https://git-lfs", "a Git LFS pointer, and `git lfs pull` fetches the file"),
    (rb"\x12.{1,2}/(?:host|device):|\"traceEvents\"", "a profile"),
    (rb"(?m)^allocation \d+: |^BufferAssignment:|^Memory Space: ", "a report on a module's memory"),
    (rb"Metric: \w+\s.{0,200}TotalSamples", "a metrics report of PyTorch/XLA"),
    (rb"(?m)^ *+\{ lambda ", "a jaxpr, which comes before HLO"),
    (rb"(?m)^IR \{", "PyTorch/XLA's own IR; XLA_SAVE_TENSORS_FMT=hlo saves HLO instead"),
    (rb"(?m)^; ModuleID|^target triple|^\.version \d", "LLVM IR or PTX, which come after HLO"),
    (rb"(?m)^digraph ", "a Graphviz drawing"),
    (rb"\Anode \{", "a TensorFlow graph, which comes before HLO"),
    (rb'= "?(?:stablehlo|mhlo)\.\w', "StableHLO ops, which need their whole func.func around them"),
    (rb"func\.func |tt\.func ", "MLIR of a dialect other than StableHLO"),
    (rb"(?i)\A\s*<(?:!doctype html|html)", "a web page"),
    (rb"\A\s*\{\s*\"(?:cells|metadata|nbformat)", "a notebook with no module in its cells"),
    (rb"[\x00-\x08\x0e-\x1a]", "binary data of an unknown kind"),
    (rb"Traceback \(most|\.(?:cc|py):\d+\] ", "a log"),
    (rb"(?m)^(?:import|from) \w+|^def \w+\(", "Python code"),
    (rb"", "plain text"),
)


def guess(data: bytes) -> str:
    """The rest of `It seems to be …`."""
    return next(what for sign, what in _SIGNS if re.search(sign, data[:_LOOKED_AT]))
