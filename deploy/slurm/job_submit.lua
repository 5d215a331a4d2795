-- Gives a new job the TimeMin that lastlap forecast for waiting jobs just like it.
-- It reads one local file, and accepts the job whatever goes wrong.

-- The same path as `backfill.estimates_file`.
local ESTIMATES = "/var/lib/lastlap-hook/estimates"
local MOST_BYTES = 262144

-- Backfill checks TimeMin against the maxima, and then grants the whole limit. A list of
-- partitions matches none, and the maximum of a QOS cannot be seen from here.
local function limit_fits(job, partitions)
    for name, partition in pairs(partitions) do
        if name == job.partition or (not job.partition and partition.flag_default == 1) then
            return job.time_limit <= partition.max_time and not (job.qos or partition.qos)
        end
    end
    return false
end

local function estimate(job, partitions, uid)
    if job.time_min ~= slurm.NO_VAL or job.array_inx or job.admin_comment or not job.name then
        return
    end
    -- TimeMin would let it start too late for its limit, and be killed when the reservation ends.
    if job.reservation then
        return
    end
    if job.het_job_offset and job.het_job_offset ~= slurm.NO_VAL then
        return
    end
    if job.comment and job.comment:find("lastlap:firm", 1, true) then
        return
    end
    if not limit_fits(job, partitions) then
        return
    end
    local file = io.open(ESTIMATES)
    if not file then
        return
    end
    local text = file:read(MOST_BYTES) or ""
    file:close()

    -- The hook empties the file unless time_min_as_soft_limit is on, and a dead hook's expires.
    local expires, life = text:match("^lastlap%-estimates 1 (%d+) (%d+)\n")
    local now = os.time()
    if not expires or now >= tonumber(expires) or tonumber(expires) > now + 600 then
        return
    end
    local wanted = string.format("\n%.0f %.0f (%%d+) ([!-~]+)%%f[\n]", uid, job.time_limit * 60)
    for seconds, name in text:gmatch(wanted) do
        local minutes = math.ceil(tonumber(seconds) / 60)
        if name == job.name and minutes > 0 and minutes < job.time_limit then
            job.admin_comment = string.format(
                "[lastlap/1 until=%.0f value=%.0f hold=estimate: Jobs like it end within %.0fm.]",
                now + tonumber(life), minutes, minutes)
            job.time_min = minutes
            return
        end
    end
end

function slurm_job_submit(job, partitions, uid)
    pcall(estimate, job, partitions, uid)
    return slurm.SUCCESS
end

function slurm_job_modify(job, record, partitions, uid)
    return slurm.SUCCESS
end

return slurm.SUCCESS
