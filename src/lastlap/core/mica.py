"""The names in a job's `mica` table: instruction-level metrics from the start of its run."""

REGISTER_DISTANCE = "register-distance-16"
BRANCH_PREDICTABILITY = "branch-predictability"
MULTIPLY_SHARE = "multiply-share"
#: Distinct 32-byte blocks of data touched in a burst, per instruction.
WORKING_SET = "working-set"
LOCAL_LOAD_0 = "local-load-stride-0"
GLOBAL_LOAD_8 = "global-load-stride-8"
LOCAL_STORE_8 = "local-store-stride-8"
LOCAL_STORE_4096 = "local-store-stride-4096"

#: In the order of the ALICE paper's Table 2. One with nothing to count, such as the store strides
#: of a loop that never stores, is left out of a job's table.
METRICS = (
    REGISTER_DISTANCE,
    BRANCH_PREDICTABILITY,
    MULTIPLY_SHARE,
    WORKING_SET,
    LOCAL_LOAD_0,
    GLOBAL_LOAD_8,
    LOCAL_STORE_8,
    LOCAL_STORE_4096,
)

#: The job's age when the sample ended. Before that age the metrics were not known.
SAMPLED_UNTIL = "sampled-until-s"
#: Prefixes a metric taken over the whole run. It is for comparison and is never a model's input.
WHOLE_RUN = "whole-run-"

#: How much of a run's start is sampled, unless the site chooses otherwise.
SAMPLE_S = 2.5
