"""hpcml doctor"""

import click

from hpcml.cli.common import job_world


@click.command()
@click.option(
    "--srun-mpi",
    is_flag=True,
    help="Print only the value for srun's --mpi that suits this cluster and MPI library.",
)
def doctor(srun_mpi: bool) -> int:
    """Check MPI, the launcher and the ranks' cores. Launch it as you would launch training."""
    from hpcml.parallel import diagnosis

    if srun_mpi:
        print(diagnosis.srun_plugin())
        return 0
    world = job_world()
    ranks = world.gather(diagnosis.Rank.here(world))
    if not ranks:
        return 0
    print(f"MPI library  {ranks[0].library}\nlauncher     {ranks[0].launcher}")
    print(f"ranks        {len(ranks)} on {len({rank.host for rank in ranks})} host(s)")
    print(f"memory       {ranks[0].memory} for each rank\n\nrank\thost\tcores\tbound to")
    for index, rank in enumerate(ranks):
        cores = f"{len(rank.cores)} of {rank.host_cores}"
        print(index, rank.host, cores, diagnosis.as_ranges(rank.cores), sep="\t")
    problems = list(diagnosis.problems(ranks))
    print(
        "",
        *(f"Problem: {problem}" for problem in problems),
        *[] if problems else ["No problem found."],
        sep="\n",
    )
    return 1 if problems else 0
