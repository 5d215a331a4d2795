"""The names of what is measured about a job.

A *counter* is a running total since the job began; a *gauge* is the value at that moment. Any
name that is not listed as a gauge is a counter, so perf events go by perf's own names. A value
that could not be measured is `None` (NaN in arrays), never zero.
"""

# Counters from perf, or from /proc where perf is refused. Clocks are in milliseconds.
TASK_CLOCK = "task-clock"
CPU_CLOCK = "cpu-clock"
PAGE_FAULTS = "page-faults"
MINOR_FAULTS = "minor-faults"
MAJOR_FAULTS = "major-faults"
CONTEXT_SWITCHES = "context-switches"
CPU_MIGRATIONS = "cpu-migrations"
INSTRUCTIONS = "instructions"

# Counters from /proc.
SYSTEM_CLOCK = "system-clock"
READ_BYTES = "read-bytes"
WRITE_BYTES = "write-bytes"
READ_CALLS = "read-calls"
WRITE_CALLS = "write-calls"

RSS_BYTES = "rss-bytes"
THREADS = "threads"
PROCESSES = "processes"
OPEN_FILES = "open-files"
#: Total size of the input files seen so far; a file that the job wrote itself is not input.
INPUT_BYTES = "input-bytes"
#: How many of those bytes lie before the furthest read offset seen in each file.
INPUT_OFFSET = "input-offset"
#: Total size of the regular files seen open for writing.
OUTPUT_BYTES = "output-bytes"
#: The problem's size in the owner's own unit, from LASTLAP_SIZE in the job's environment.
SIZE_HINT = "size-hint"
#: The share of the whole job, 0 to 1, that is believed done. It falls only with a new revision.
PROGRESS = "progress"
#: Changes when a count proves not to be the whole job, and the share starts again.
PROGRESS_REVISION = "progress-revision"
#: The job's age when the share was first believed.
PROGRESS_MOVED_S = "progress-moved-s"
PROGRESS_CHANNELS = (PROGRESS, PROGRESS_REVISION, PROGRESS_MOVED_S)
#: The epochs that a training has printed, and its age at the last. Only if inputs are read.
EPOCHS = "epochs"
EPOCHS_MOVED_S = "epochs-moved-s"
EPOCH_CHANNELS = (EPOCHS, EPOCHS_MOVED_S)
TRAFFIC = (READ_BYTES, WRITE_BYTES, INPUT_OFFSET)

# Only nodes with a GPU driver send these.
#: The time in which the job's GPUs ran a kernel, and the energy that they drew.
GPU_CLOCK = "gpu-clock"
GPU_JOULES = "gpu-joules"
#: The GPUs and MIG instances on which the job has run anything.
GPUS = "gpus"
GPU_MEMORY_BYTES = "gpu-memory-bytes"
#: The job's age when one of them last ran a kernel, and when one last did more than wait.
GPU_USED_S = "gpu-used-s"
GPU_WORKED_S = "gpu-worked-s"
GPU_AGES = (GPU_USED_S, GPU_WORKED_S)
GPU_CHANNELS = (GPU_CLOCK, GPU_JOULES, GPUS, GPU_MEMORY_BYTES, *GPU_AGES)

#: Gauges that hold an age of the job's.
AGES = frozenset({PROGRESS_MOVED_S, EPOCHS_MOVED_S, *GPU_AGES})

GAUGES = frozenset(
    {
        RSS_BYTES,
        THREADS,
        PROCESSES,
        OPEN_FILES,
        INPUT_BYTES,
        INPUT_OFFSET,
        OUTPUT_BYTES,
        SIZE_HINT,
        *PROGRESS_CHANNELS,
        *EPOCH_CHANNELS,
        GPUS,
        GPU_MEMORY_BYTES,
        *GPU_AGES,
    }
)

#: Gauges that describe the whole job, so that adding them over nodes would count them twice.
WHOLE_JOB = frozenset(
    {
        INPUT_BYTES,
        INPUT_OFFSET,
        OUTPUT_BYTES,
        SIZE_HINT,
        *PROGRESS_CHANNELS,
        *EPOCH_CHANNELS,
        *GPU_AGES,
    }
)

SAMPLE_PERIOD_S = 0.2
#: Samples in a window. A sample is the change between two readings, so a window has six readings.
WINDOW_SAMPLES = 5
