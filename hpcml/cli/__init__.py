"""The command line: parse, call, print. Commands import what they need, so that help is quick."""

import gc
import io
import logging
import os
import signal
import sys
from typing import NoReturn, cast

import click

from hpcml import __version__, signals
from hpcml.cli import corpus, data, demo, doctor, info, lda, linear, pca, reproduce, trees, word2vec
from hpcml.cli.common import add_stall_option
from hpcml.errors import STOPPED_EARLY, InputError, describe, log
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
    if command not in (reproduce.reproduce, info.info):  # these wait for no other rank
        add_stall_option(command)


def main() -> NoReturn:
    gc.disable()  # until the imports are done: see `job_world`
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # or each rank starts one for every core
    cast(io.TextIOWrapper, sys.stdout).reconfigure(errors="backslashreplace")
    logging.basicConfig(format="%(message)s")
    log.setLevel(logging.INFO)
    # A signal waits for `job_world`. Until then, a rank could not tell the others of it.
    with signals.catching(), signals.deferred():
        rank, ranks = launch.launched()
        if ranks > 1:
            launch.ask_for_threads("serialized")
        status = _run(rank, ranks)
        # Once one rank has left with an error, a launcher ends the others. Their status must
        # stand, and the root must have had its say.
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        signal.signal(signal.SIGUSR1, signal.SIG_IGN)
        if status == 2 and ranks > 1:
            launch.wait_for_root()
    sys.exit(status)


def _run(rank: int, ranks: int) -> int:
    """Returns the exit status."""
    try:
        status = hpcml.main(prog_name="hpcml", standalone_mode=False)
        _flush_output()
        return status or 0
    except click.ClickException as error:
        if rank == 0:
            error.show()
    except signals.Stopped as stop:
        if rank == 0:
            log.info(f"Stopped by {stop}, with nothing new saved. Give the same command again.")
        return STOPPED_EARLY
    except click.Abort:
        if ranks > 1:
            launch.abort(130)
        return 130
    except (InputError, OSError) as error:
        is_shared = getattr(error, "shared", False)
        if rank == 0 or not is_shared:
            click.echo(f"Error: {describe(error)}", err=True)
        if ranks > 1 and not is_shared:
            launch.abort(2)
    return 2


def _flush_output() -> None:
    try:
        sys.stdout.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python tries again
        raise InputError(f"standard output: {error.strerror}") from None
