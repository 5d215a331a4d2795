# The seconds until this job has run for $1, so that a slow start does not make it longer.
began=$(SLURM_TIME_FORMAT=%s squeue -h -j "$SLURM_JOB_ID" -o %S)
echo $((began + $1 - $(date +%s)))
