"""The command line: parse, call, print. Commands import what they need, so that help is quick."""

import gc
import io
import logging
import os
import signal
import sys
from typing import NoReturn, cast

import click

from hpcml import __version__
from hpcml.cli import corpus, data, demo, doctor, info, lda, linear, pca, reproduce, trees, word2vec
from hpcml.errors import InputError, describe, log
from hpcml.parallel import launch


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__)
def hpcml() -> None:
    """Big machine learning on modest clusters. Every command also runs under mpirun or srun."""


for command in (
    corpus.corpus,
    lda.lda,
    word2vec.word2vec,
    linear.linear,
    pca.pca,
    trees.trees,
    reproduce.reproduce,
    info.info,
    demo.demo,
    doctor.doctor,
    data.data,
):
    hpcml.add_command(command)


def main() -> NoReturn:
    gc.disable()  # until the imports are done: see `job_world`
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # or each rank starts one for every core
    rank, ranks = launch.launched()
    cast(io.TextIOWrapper, sys.stdout).reconfigure(errors="backslashreplace")
    logging.basicConfig(format="%(message)s")
    log.setLevel(logging.INFO)
    try:
        status = hpcml.main(prog_name="hpcml", standalone_mode=False)
    except click.ClickException as error:
        if rank == 0:
            error.show()
        status = 2
    except click.Abort:
        status = 130
        if ranks > 1:
            launch.abort(status)
    except (InputError, OSError) as error:
        status, shared = 2, getattr(error, "shared", False)
        if rank == 0 or not shared:
            click.echo(f"Error: {describe(error)}", err=True)
        if ranks > 1 and not shared:
            launch.abort(status)
    # Once one rank has left with an error, a launcher ends the others. Their status must stand,
    # and the root must have had its say.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    if status == 2 and ranks > 1:
        launch.wait_for_root()
    sys.exit(status or 0)
