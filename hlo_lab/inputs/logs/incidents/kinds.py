"""The table of incidents. For each row of a log, the first entry with a sign in it wins."""

from collections.abc import Callable
from dataclasses import dataclass

from hlo_lab.inputs.logs.incidents import readers
from hlo_lab.inputs.logs.incidents.out_of_memory import SIZE, read_out_of_memory


@dataclass(frozen=True)
class Kind:
    """An entry of the table: how an incident is recognised, what it means and what to try."""

    name: str
    signs: tuple[str, ...]
    """Patterns. Reports are repeats if they agree in a group named `key`, or else in their size,
    their instruction, or else in their words."""
    meaning: str
    advice: str
    read: Callable[[readers.Passage], readers.Facts] = readers.read_message
    is_vague: bool = False
    """Then it gives way to a definite incident of the same name, or to one that it introduces."""
    is_aftermath: bool = False
    """Then, just below another incident, it only gives that one its Python line."""
    has_culprit: bool = True
    """False where no instruction can be to blame."""


_FREE_MEMORY = (
    "Use a smaller batch or a narrower type, recompute activations (jax.checkpoint), donate "
    "arguments, or shard the largest arrays."
)
_REPORT = "Upgrade to the latest release. If it still fails, report it with the module."
_NOT_A_WRAPPER = r"(?! From /job| ?$)"

FATAL = Kind("failed-check", (), "XLA met a state that it cannot handle, and stopped.", _REPORT)
"""For a row that was logged as fatal and has no sign."""

KINDS = (
    Kind(
        "grappler-layout",
        (r"layout failed: .{0,200}?@ fanin shape in ?(?P<key>\S*SelectV2)",),
        "TensorFlow's layout optimiser, which is not part of XLA, tried to permute the scalar "
        "operand of a SelectV2, as dropout has. The pass is skipped, and results are unaffected.",
        "It can be ignored, though convolutions may be a little slower. To silence it, call "
        "tf.config.optimizer.set_experimental_options({'layout_optimizer': False}).",
        readers.read_node,
    ),
    Kind(
        "grappler-layout",
        (r"\blayout failed: (?:.{0,200}?@ fanin shape in ?(?P<key>\S+))?",),
        "TensorFlow's layout optimiser, which is not part of XLA, gave up on this graph. The pass "
        "is skipped, and results are unaffected.",
        "It can be ignored, though convolutions may be a little slower.",
        readers.read_node,
        has_culprit=False,
    ),
    Kind(
        "grappler",
        (r"\b(?:remapper|model_pruner|constant_folding|[a-z]+_optimizer) failed: ",),
        "A pass of TensorFlow's graph optimiser, which is not part of XLA, failed and was skipped.",
        "It can be ignored, unless another error follows.",
        readers.read_nothing,
        has_culprit=False,
    ),
    Kind(
        "slow-compile",
        (r"Trying algorithm \S+ for conv",),
        "XLA is slow to time one of cuDNN's algorithms for a convolution.",
        "It happens once for each shape. XLA_FLAGS=--xla_gpu_autotune_level=0 skips the timing, "
        "and may leave a slower convolution.",
        readers.read_alarm,
    ),
    Kind(
        "slow-compile",
        (r"Constant folding an instruction is taking",),
        "XLA is slow to compute an instruction at compile time, since its operands are constants.",
        "Pass large arrays as arguments, and do not capture them in the compiled function.",
        readers.read_alarm,
    ),
    Kind(
        "slow-compile",
        (r"(?:Very s|S)low compile\?",),
        "A module is slow to compile.",
        "Look for Python loops that were unrolled, and write them as scan or while_loop. Pass "
        "large arrays as arguments. A persistent compilation cache pays the cost only once.",
        readers.read_slow_module,
    ),
    Kind(
        "out-of-memory",
        (
            r"Ran out of memory in memory space (?P<space>\w+)"
            rf".{{0,400}}?Used (?P<used>{SIZE}) of (?P<capacity>{SIZE})",
            rf"Ran out of memory on (?P<space>\w+).{{0,200}}?\((?P<used>{SIZE})\) exceeds"
            rf" available \w+ \((?P<capacity>{SIZE})\)",
            r"Ran out of memory (?:in memory space|on )",
            rf"Out of memory (?:while trying to allocate|allocating) (?P<size>{SIZE})",
            rf"Attempting to (?:allocate|reserve) (?P<size>{SIZE}).{{0,60}}That was not possible",
            rf"Failed to allocate request for \S+ \((?P<size>{SIZE})\)",
            rf"Allocation \(size=(?P<size>{SIZE})\) would exceed memory",
            rf"out of memory\. Tried to allocate (?P<size>{SIZE})",
            r"OOM when allocating tensor",
        ),
        "The device ran out of memory.",
        _FREE_MEMORY,
        read_out_of_memory,
    ),
    Kind(
        "compile-error",
        (r"Shared memory size limit exceeded",),
        "A kernel needs more shared memory than this GPU has.",
        "In a kernel of your own, use smaller blocks. Otherwise try "
        "XLA_FLAGS=--xla_gpu_enable_triton_gemm=false.",
    ),
    Kind(
        "out-of-memory",
        (
            rf"ran out of memory trying to allocate (?P<key>)(?P<size>{SIZE})",
            rf"failed to alloc(?:ate)? (?P<key>)(?:\S+ \()?(?P<size>{SIZE})"
            r".{0,80}(?:OUT_OF_MEMORY|OutOfMemory)",
            r"(?:Can't reduce memory use below|Dst tensor is not initialized)(?P<key>)",
            r"(?:CUDA_ERROR_OUT_OF_MEMORY|cudaErrorMemoryAllocation)(?P<key>)",
            r"(?:hipError|HIP_ERROR_)OutOfMemory(?P<key>)",
            rf"(?:RESOURCE_EXHAUSTED|Resource exhausted|ResourceExhaustedError):{_NOT_A_WRAPPER}",
        ),
        "The device is short of memory.",
        f"Check that no other process holds memory on it. {_FREE_MEMORY}",
        read_out_of_memory,
        is_vague=True,
    ),
    Kind(
        "tpu-session",
        (r"Session \w+ is not found(?P<key>)",),
        "The session on the TPU is gone: its worker crashed, restarted or was preempted. The "
        "cause is in the worker's own log, and not in this one.",
        "Restart the TPU and run again. If it fails at the same step, the module that was being "
        "compiled may be what crashes the TPU's compiler: run it on the CPU with hl.run.",
        readers.read_nothing,
    ),
    Kind(
        "tpu-session",
        (
            r"(?:^ *|(?:Unavailable(?:Error)?|UNAVAILABLE): )"
            r"(?P<key>Socket closed|Connection reset by)",
        ),
        "The connection to a remote worker, such as a TPU's, was lost.",
        "Look in that worker's log for a crash or a preemption, then restart it.",
        readers.read_nothing,
        is_vague=True,
        has_culprit=False,
    ),
    Kind(
        "tpu-session",
        (
            r"TPU is already in use by|libtpu\.so (?:is )?already in use",
            r"TPU initialization failed",
        ),
        "The TPU could not be opened. Only one process can hold it.",
        "Stop the process or the notebook kernel that has it, and try again.",
        readers.read_nothing,
        has_culprit=False,
    ),
    Kind(
        "tpu-session",
        (r"(?:halted unexpectedly|Program or fatal error occurred)(?P<key>)",),
        "A TPU core stopped in the middle of a program.",
        "Check that all hosts run the same program, and that your kernels index within bounds.",
    ),
    Kind(
        "dynamic-shape",
        (
            r"Fail to proof the equality of two dimensions",
            r"dynamic_(?:padder|dimension_inference)\.cc",
            r"is not supported to have a dynamic dimension|(?:PadToStatic|SliceToDynamic) is not",
            r"[Dd]ynamic (?:input |output )?(?:dimension|shape|inferencing|sized?)s?\b"
            r".{0,200}?(?:not supported|not implemented|[Uu]nimplemented|unsupported)",
            r"(?:UNIMPLEMENTED|Unimplemented): (?:Dynamic |.{0,200}?dynamic (?:dim|shape|size))",
            r"only supports ranked tensors with a static shape",
            r"must not be dynamic|to be set dynamic|[Uu]nbounded dynamism",
            r"not (?:implemented|support) (?:\w+ )?dynamic",
            r"Check failed.{0,200}(?:dynamic_dim|dyndim|ddim|is_dynamic|is_static)",
        ),
        "XLA cannot carry a dynamic dimension through this operation.",
        "Keep the value at its bound and mask the rest, or give all operands the same dynamic "
        "size. In PyTorch/XLA, such sizes come from nonzero and masked_select.",
    ),
    Kind(
        "unimplemented",
        (r"While rewriting computation to not contain X64",),
        "A TPU emulates 64-bit types with a rewrite, and this op has no 64-bit rewrite.",
        "Convert its operands to 32 bits first. In PyTorch/XLA, integer tensors are s64 unless "
        "you ask for torch.int32.",
    ),
    Kind(
        "cuda",
        (r"failed call to cuInit(?P<key>)", r"CUDA_ERROR_NO_DEVICE(?P<key>)"),
        "CUDA found no GPU that it can use.",
        "On a machine with no GPU, ignore it. Otherwise check nvidia-smi, CUDA_VISIBLE_DEVICES and "
        "the version of the driver.",
        readers.read_nothing,
        has_culprit=False,
    ),
    Kind(
        "cuda",
        (
            r"(?P<key>CUDA_ERROR_[A-Z_]+|cudaError[A-Z]\w+|CU(?:BLAS|SOLVER|FFT|SPARSE)_STATUS_"
            r"(?!SUCCESS)[A-Z_]+)",
            r"CUDA error:|cu(?:Solver|BLAS|Sparse) (?:internal error|has not been initialized)",
        ),
        "CUDA or one of its libraries reported a fault. Kernels run asynchronously, so it may come "
        "from an earlier one, and every later call fails too.",
        "Run with CUDA_LAUNCH_BLOCKING=1, or under compute-sanitizer, to find the kernel. Check "
        "that the driver is new enough for the CUDA libraries in use.",
        readers.read_kernel,
    ),
    Kind(
        "cudnn",
        (
            r"(?P<key>CUDNN_STATUS_(?!SUCCESS)[A-Z_]+)",
            r"Failed to determine best cudnn|Failed to get convolution algorithm",
            r"Loaded runtime CuDNN library: \S+ but|No valid engine configs",
        ),
        "cuDNN could not start, or could not run a convolution or an attention op.",
        "Check that the cuDNN that gets loaded is the one your framework was built for "
        "(LD_LIBRARY_PATH can override it), and leave it some GPU memory: lower "
        "XLA_PYTHON_CLIENT_MEM_FRACTION.",
    ),
    Kind(
        "cudnn",
        (r"DNN library (?:initialization failed|is not found)",),
        "cuDNN could not start.",
        "Check its version against your framework's, and that the GPU has free memory.",
        readers.read_nothing,
        is_vague=True,
        has_culprit=False,
    ),
    Kind(
        "rocm",
        (
            r"(?<!Returned )(?P<key>(?:hipError|HIP_ERROR_|ROCM_ERROR_|HSA_STATUS_ERROR)\w*"
            r"|miopenStatus(?!Success)\w+|rocblas_status_(?!success)\w+)",
            r"(?P<key>Memory access fault by GPU|MIOpen Error)",
        ),
        "ROCm or one of its libraries reported a fault. Kernels run asynchronously, so it may come "
        "from an earlier one.",
        "Run with AMD_SERIALIZE_KERNEL=3 and AMD_LOG_LEVEL=3 to find the kernel. Check that the "
        "plugin was built for this ROCm and this GPU.",
        readers.read_kernel,
    ),
    Kind(
        "collective",
        (
            r"(?P<key>Failed to meet rendezvous|Failed to connect to client mesh|WaitForConnected)",
            r"NCCL operation (?P<key>\w+).{0,400}? failed",
            r"(?P<key>This thread has been waiting|Termination timeout) for.{0,400}?"
            r"(?:may be stuck|rendezvous|exceeded)",
        ),
        "Devices failed to meet for a collective: one is slow, has died, or runs another program.",
        "Find the first error in the logs of all processes. NCCL_DEBUG=INFO shows more.",
        readers.read_nothing,
        has_culprit=False,
    ),
    Kind(
        "failed-check",
        (r"RET_CHECK failure", r"Check failed:(?!.{0,400}From /job)"),
        "An internal check failed: something that the compiler relies on does not hold.",
        _REPORT,
    ),
    Kind(
        "verifier",
        (
            r"during context \[|Expected instruction to have shape equal to",
            r"Seen floating point types of different precisions",
            r"error: '(?:stablehlo|mhlo|chlo)\.\w+' op ",
        ),
        "XLA's verifier found an invalid instruction.",
        "If a pass is named, it probably made the fault: dump with --xla_dump_hlo_pass_re=.* and "
        "report the module from before it. Otherwise the fault is in what built the module.",
    ),
    Kind(
        "unimplemented",
        (
            r"No registered implementation for (?:untyped |FFI )?custom call|No FFI handler",
            r"Detected unsupported operations when trying to compile",
            r"No registered '\w+' OpKernel for XLA_",
            r"[Tt]ranslation rule for primitive .{1,80} not found",
            rf"(?:UNIMPLEMENTED|Unimplemented(?:Error)?):(?! Graph execution){_NOT_A_WRAPPER}",
        ),
        "This backend does not implement an op, or not for these types or attributes.",
        "Use another element type, or run that part outside the compiled function. For a "
        "custom-call, import the library that registers it, for this platform.",
    ),
    Kind(
        "compile-error",
        (
            r"libdevice not found at|Failed to launch ptxas|Couldn't (?:find|invoke).{0,20} ptxas",
            r"ptxas (?:exited with non-zero|fatal|too old)",
        ),
        "XLA could not turn its code into a GPU binary with the CUDA toolkit that it found.",
        "Install a toolkit that suits this GPU, and point to it with "
        "XLA_FLAGS=--xla_gpu_cuda_data_dir=FOLDER.",
        readers.read_nothing,
        has_culprit=False,
    ),
    Kind(
        "compile-error",
        (r"must be a compile-time constant",),
        "A shape depends on a value that is known only at run time.",
        "Compute it outside the compiled function, or use a fixed size and a mask.",
    ),
    Kind(
        "compile-error",
        (
            r"Compilation failure:|compile permanent error|Mosaic failed to compile|LLVM ERROR:",
            r"failed to legalize operation|Autotuning failed for HLO|Autotuner could not",
            r"Binary op \S+ with (?:incompatible shapes|different element types)",
            r"(?:INVALID_ARGUMENT|Invalid argument|InvalidArgumentError): .{0,200}?"
            r"(?:\b[sfu]\d\d?\[|Slice size|operand (?:shape|rank)|shapes? (?:must|to be))",
            r"Failed to compile|Error loading program|can't be translated to XLA HLO",
        ),
        "XLA could not compile a module.",
        f"Check the shapes and types that the message names. {_REPORT}",
    ),
    Kind(
        "mismatch",
        (r"Mismatch count \d+ \(", r"Results do not match the reference"),
        "Two ways of computing a result disagree by more than the tolerance.",
        "Run the module on both backends with hl.run and the same inputs. Fused multiply-adds and "
        "the precision of matrix products are the usual causes.",
    ),
    Kind(
        "crash",
        (r"Fatal Python error: (?P<key>Segmentation fault|Aborted|Bus error|Illegal instr\w+)",),
        "The process died in native code.",
        _REPORT,
        readers.read_crash,
        is_aftermath=True,
    ),
    Kind(
        "error",
        (
            r"(?:INTERNAL|Internal|INVALID_ARGUMENT|Invalid argument|UNKNOWN|NOT_FOUND"
            r"|FAILED_PRECONDITION|Failed precondition|ABORTED|Aborted|DEADLINE_EXCEEDED|DATA_LOSS"
            rf"|UNAVAILABLE):{_NOT_A_WRAPPER}",
            r"(?:InvalidArgument|Internal|Unknown|FailedPrecondition|Unavailable|Aborted)Error: ",
            r"Error: Graph execution error|Non-OK-status:",
        ),
        "XLA or its framework returned an error for which hlo-lab has no explanation.",
        f"Go by its own words. {_REPORT}",
        is_vague=True,
    ),
)
