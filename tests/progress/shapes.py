"""Logs in the shapes of programs that have no reader, written for these tests.

Each gives, for a run of `n` looks: its command, its inputs, its header, and what look `k` prints.
"""

import json


def _noise(k):
    return f"{(k * 7919 % 101) / 101:.5f}"


#: The names tell which number is the total.
NAMED = {
    "a network's iterations": lambda n: (
        "python fit.py settings.json",
        {"settings.json": json.dumps({"hidden": [64, 64], "max_iter": n, "seed": 3})},
        "",
        lambda k: f"Iteration {k}, loss = {_noise(k)}",
    ),
    "boosting rounds": lambda n: (
        f"python boost.py --n-estimators {n * 10} --depth 6",
        {},
        "",
        lambda k: f"[{k * 10}]\tvalid_0's l2: {_noise(k)}",
    ),
    "trees": lambda n: (
        "lightgbm config=train.conf",
        {"train.conf": f"task = train\nnum_trees = {n * 5}\nnum_leaves = 63\n"},
        "[LightGBM] [Info] Total Bins 5100\n",
        lambda k: f"[LightGBM] [Info] {k * 0.93:.6f} seconds elapsed, finished iteration {k * 5}",
    ),
    "JSON lines": lambda n: (
        "python train.py run.yaml",
        {"run.yaml": f"optim:\n  lr: 3.0e-4\n  warmup_steps: 100\n  max_steps: {n * 50}\n"},
        "",
        lambda k: json.dumps({"loss": float(_noise(k)), "lr": 3e-4, "global_step": k * 50}),
    ),
    "an end time in a namelist": lambda n: (
        "flow",
        {"params.nml": f"&run\n nx = 256, cfl = 0.4,\n tstop = {n * 0.25}d0\n/\n"},
        "",
        lambda k: f" n= {k * 37 + k % 3} t= {k * 0.25:.4E} dt= {_noise(k)}",
    ),
    "cycles and time": lambda n: (
        "athena -i athinput.blast",
        {"athinput.blast": f"<time>\ncfl_number = 0.3\nnlim = -1\ntlim = {n * 0.02:.2f} # limit\n"},
        "",
        lambda k: f"cycle={k * 11} time={k * 0.02:.14e} dt={_noise(k)}",
    ),
    "a sentence in the header": lambda n: (
        "heat",
        {},
        f"Running {n * 200} time steps on a 512 x 512 grid\n",
        lambda k: f"step {k * 200}: residual {_noise(k)}",
    ),
    "a dotted header": lambda n: (
        "md",
        {},
        f" Number of particles ....... 4000\n Number of MD steps ........ {n * 100}\n",
        lambda k: f" MD step {k * 100} Epot = -{_noise(k)}",
    ),
    "a table of times": lambda n: (
        f"python md.py --steps {n * 20} --atoms 500",
        {},
        "  Step     Time[ps]   Etot[eV]   T[K]\n",
        lambda k: f"{k * 20:6} {k * 0.1:10.4f} {_noise(k)} 30{k % 7}.1",
    ),
    "sweeps": lambda n: (
        f"ising -L 64 --sweeps={n * 1000} --thermalise 500",
        {},
        "",
        lambda k: f"sweep {k * 1000} m={_noise(k)}",
    ),
    "a constant in a script": lambda n: (
        "python wave.py",
        {"wave.py": f"N = 400\nNSTEPS = {n * 100:_}\nfor i in range(1, NSTEPS + 1):\n    go(i)\n"},
        "",
        lambda k: f"it {k * 100} energy {_noise(k)}",
    ),
    "a final time in scientific form": lambda n: (
        f"nbody --t-final {n * 1e4:.1e} -n 200",
        {},
        "",
        lambda k: f"N_tot= 200  t= {k * 1e4:f}  dt= 0.010000  cpu= {k:f} [s]",
    ),
    "a final step": lambda n: (
        "siesta",
        {"-": f"MD.TypeOfRun Verlet\nMD.FinalTimeStep {n}\nMD.LengthTimeStep 1 fs\n"},
        "",
        lambda k: f"   Begin MD step = {k}\n scf: 1 -4.1\n scf: 2 -4.2\n scf: 3 -4.{k}",
    ),
    "ntime": lambda n: (
        "abinit run.abi",
        {"run.abi": f"ionmov 6\nntime {n}\nnstep 30\necut 8\n"},
        "",
        lambda k: f"--- Iteration: ({k:3}/{n}) Internal Cycle: (1/1)\n ETOT 1 -8.1\n ETOT 2 -8.2",
    ),
    "an XML attribute": lambda n: (
        "sim model.xml",
        {"model.xml": f'<run numSteps="{n * 500}" logEvery="500"/>\n'},
        "",
        lambda k: f"2026-01-05 10:{k:02}:07,120 INFO sim: step={k * 500} acc=0.{k % 9}",
    ),
    "generations": lambda n: (
        f"python evolve.py --ngen {n} --pop 300",
        {},
        "gen\tnevals\tavg\tmin\n",
        lambda k: f"{k}\t{170 + k * 7 % 13}\t{_noise(k)}\t0.{k % 9}",
    ),
    "timesteps": lambda n: (
        f"python ppo.py --total-timesteps {n * 2048}",
        {},
        "",
        lambda k: (
            f"| fps | {900 + k % 7} |\n| iterations | {k} |\n| total_timesteps | {k * 2048} |"
        ),
    ),
    "a stop time": lambda n: (
        "amr inputs",
        {"inputs": f"max_step = 1000000\nstop_time = {n * 0.5}\namr.n_cell = 64 64\n"},
        "",
        lambda k: f"STEP {k * 9} ends. TIME = {k * 0.5} DT = {_noise(k)}",
    ),
    "a simulated time beside its bare name": lambda n: (
        "run md.inp",
        {"md.inp": f"$md\n temp=250\n time={n * 0.3:.1f}\n$end\n"},
        "",
        lambda k: f"time = {k * 0.3:.2f} ps  E = {_noise(k)}",
    ),
    "a table of times with no title": lambda n: (
        f"fdtd resolution=16 until={n * 20}",
        {},
        "",
        lambda k: f"{k * 20} {_noise(k)}",
    ),
    "days": lambda n: (
        f"ocean --days {n * 3}",
        {},
        "",
        lambda k: f"day {k * 3} KE {_noise(k)}",
    ),
    "moves": lambda n: (
        f"anneal --num-moves {n * 400}",
        {},
        "",
        lambda k: f"move {k * 400} cost {_noise(k)}",
    ),
    "a count before its word": lambda n: (
        f"mc --samples {n * 1000}",
        {},
        "",
        lambda k: f"{k * 1000} samples drawn, mean {_noise(k)}",
    ),
    "training in epochs, logged in batches": lambda n: (
        f"python train.py --epochs {n} --batch-size 64",
        {},
        "",
        lambda k: "\n".join(f"epoch {k} batch {b} loss {_noise(k + b)}" for b in (0, 100, 200)),
    ),
    "a CSV log": lambda n: (
        "solve case.toml",
        {"case.toml": f"[solver]\nn_iterations = {n * 25}\ntolerance = 1e-9\n"},
        "iter,residual,drag\n",
        lambda k: f"{k * 25},{_noise(k)},0.{k % 7}1",
    ),
    "a table between bars": lambda n: (
        "cfd case.cfg",
        {"case.cfg": f"% Iterations\nITER= {n * 10}\nCFL_NUMBER= 4.0\n"},
        "+----------+\n|  Iter|  rms[Rho]|   CL|\n+----------+\n",
        lambda k: f"|  {k * 10 - 1}| -{_noise(k)}| 0.3{k % 7}|",
    ),
}

#: Only an earlier run can tell.
UNNAMED = {
    "a last time called T": lambda n: (
        "solve params.json",
        {"params.json": json.dumps({"nx": 128, "dt": 0.001, "T": n * 0.05, "nu": 0.01})},
        "",
        lambda k: f"t = {k * 0.05:.3f}, max u = {_noise(k)}",
    ),
    "bare arguments": lambda n: (
        f"jacobi 512 {n * 100} 100",
        {},
        "",
        lambda k: f"iter {k * 100} diff {_noise(k)}",
    ),
    "a deck of bare numbers": lambda n: (
        "ccx beam",
        {"beam.inp": f"*STEP,INC=100000\n*DYNAMIC\n1.e-5,{n * 1e-4:.1e}\n*END STEP\n"},
        "",
        lambda k: f" increment {k * 10} attempt 1\n actual total time={k * 1e-4:e}",
    ),
    "a last line short of the total": lambda n: (
        f"lbm {n * 300 - 130}",
        {},
        "",
        lambda k: f"t {k * 300 - 300} mass {_noise(k)}",
    ),
    "a count down": lambda n: (
        f"relax {n * 10}",
        {},
        "",
        lambda k: f"pass {k * 10}: {n * 10 - k * 10} to go",
    ),
    "a time with its unit": lambda n: (
        f"sim 12 {n * 2.5}",
        {},
        "",
        lambda k: f"now {k * 2.5}ms v=-{_noise(k)}mV",
    ),
    "warm-up, then samples": lambda n: (
        f"chain 100 {n * 20 - 100}",
        {},
        "",
        lambda k: f"warmup {k * 20}" if k <= 5 else f"draw {k * 20 - 100} lp {_noise(k)}",
    ),
}
