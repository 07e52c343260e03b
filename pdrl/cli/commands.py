"""The `pdrl` command. JAX is imported only once the arguments are read, so that help is instant."""

import argparse
import ast
import logging
import os
import re
import sys
import warnings
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NoReturn

from pdrl.sweeps.printing import printable

SEEDS = 8
WORDS = {"true": True, "false": False, "none": None}
MULTIPLES = {"K": 1e3, "M": 1e6, "G": 1e9}
# A comma that is not inside brackets.
SEPARATOR = re.compile(r",(?![^(\[]*[)\]])")
# What stands between one NAME=VALUE and another.
NEXT_PAIR = re.compile(r"[, ]+(?=[\w.-]+=)")
# Nobody pads an item of a list with zeros, so this comma may separate thousands.
PADDED_GROUP = re.compile(r"\d,0\d\d(?![\w.])")


class Parser(argparse.ArgumentParser):
    """Reports bad input in one line."""

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message}\n")


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and give its exit status."""
    parser = _parser()
    args, others = parser.parse_known_args(argv)
    if others:
        advice = "; a setting is given as --set NAME=VALUE, and seeds as --seeds N"
        advice *= args.command is _train
        parser.error(f"unrecognized arguments: {' '.join(others)}{advice}")
    if args.command is None:
        parser.print_help()
        return 0
    # On a full disk, Orbax logs a page for each array before it raises the one error that matters.
    logging.getLogger("asyncio").setLevel(logging.CRITICAL)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda text, *_: _complain(str(text))
            warnings.filterwarnings("ignore", r"\d+ of \d+ runs diverged")  # The table says so.
            args.command(args)
    except KeyboardInterrupt:
        hint = "; the same command resumes" if args.command is _train else ""
        _complain(f"interrupted{hint}")
        return 130
    except (ValueError, TypeError, OSError) as error:
        _complain(f"error: {error}")
        return 1 if isinstance(error, OSError) else 2
    return 0


def parse_value(text: str) -> Any:
    """A number, a tuple ("64,64", "64x64" or "(64, 64)"), true, false, none, or else the text."""
    text = text.strip()
    if re.fullmatch(r"[1-9]\d{0,2}(,\d{3})*,000", text):
        return int(text.replace(",", ""))
    if PADDED_GROUP.search(text):
        raise _ambiguous(text)
    if short := re.fullmatch(r"(\d+\.?\d*) ?([kKMG])B?", text):
        return round(float(short[1]) * MULTIPLES[short[2].upper()])
    if re.fullmatch(r"\d+(x\d+)+|\d+(, *\d+)+", text):
        return tuple(map(int, re.findall(r"\d+", text)))
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        pass
    try:
        return float(text)  # "nan" and "inf", which the setting's own check then judges.
    except ValueError:
        return WORDS.get(text.lower(), text)


def parse_seeds(text: str) -> Any:
    """A count or a list. Both make sense here, so what could be either is refused."""
    seeds = parse_value(text)
    if isinstance(seeds, tuple) and re.fullmatch(r"[1-9]\d{0,2},\d{3}", text.strip()):
        raise _ambiguous(text.strip())
    return seeds


def parse_axis(text: str) -> list[Any]:
    """The values of one axis, which commas separate."""
    if PADDED_GROUP.search(text):
        raise ValueError(
            f"{text} is ambiguous: in --grid a comma separates values, so write thousands without "
            "one, as in 10_000 or 10k"
        )
    return [parse_value(item) for item in SEPARATOR.split(text)]


def _ambiguous(text: str) -> ValueError:
    items = ",".join(item.lstrip("0") or "0" for item in text.split(","))
    return ValueError(
        f"{text} is ambiguous: write {text.replace(',', '')} for one number, or '[{items}]' for a "
        "list"
    )


def _complain(message: str) -> None:
    # A message may quote a folder that somebody else wrote.
    print("pdrl:", "\n".join(map(printable, message.split("\n"))), file=sys.stderr)


def _parser() -> Parser:
    parser = Parser(prog="pdrl", description="Reinforcement learning with convergence proofs.")
    parser.set_defaults(command=None)
    commands = parser.add_subparsers(metavar="COMMAND")

    def command(name: str, function: Callable[[argparse.Namespace], None]) -> Callable[..., object]:
        subparser = commands.add_parser(
            name, help=function.__doc__, description=function.__doc__, allow_abbrev=False
        )
        subparser.set_defaults(command=function)
        return subparser.add_argument

    add = command("train", _train)
    add("algo", metavar="ALGO", help="such as pd-q, or pd-q,dqn to compare several")
    add("env", metavar="ENV", help="such as CartPole-v1")
    add("--seeds", metavar="N", default=str(SEEDS), help=f"a count ({SEEDS}), or a list: 3,4,5")
    add("--steps", metavar="N", help="environment steps in a run (the preset's)")
    add("--preset", metavar="NAME", help="tuned (if any), general, rollouts, paper, theory")
    repeated = {"action": "append", "default": []}
    add("--set", metavar="NAME=VALUE", help="a setting or environment parameter", **repeated)
    add("--grid", metavar="NAME=V1,V2", help="an axis; widths are 32x32,64x64", **repeated)
    add("--point", metavar="A=V,B=W", help="one of a list of points to try", **repeated)
    add("--out", metavar="DIR", help="the output folder; the same one resumes (under ./runs)")
    add("--evals", metavar="N", help="evaluations in a run (10)")
    add("--episodes", metavar="N", help="in each evaluation, or earlier,last (10,100)")
    add("--checkpoint-every", metavar="SECONDS", help="(60)")
    add("--memory", metavar="BYTES", help="for runs on each device (a share of what is free)")
    add("--distributed", action="store_true", help="join the other hosts of a pod or SLURM job")

    add = command("report", _report)
    add("folders", metavar="DIR", nargs="+", help="a sweep's folder; several go side by side")
    add("--metric", metavar="NAME", help="what to report (the return, or estimated_value_error)")
    add("--minimise", "--minimize", action="store_true", help="lower values of it are better")
    add("--maximise", "--maximize", action="store_true", help="higher values of it are better")
    add("--out", metavar="DIR", help="where to write (each sweep's own folder)")

    add = command("list", _list)
    add("algo", metavar="ALGO", nargs="?", help="show this algorithm's settings")
    add("env", metavar="ENV", nargs="?", default="CartPole-v1", help="on this environment")
    add("--preset", metavar="NAME", help="in this preset")

    add = command("reproduce", _reproduce)
    add("name", metavar="NAME", nargs="?", help="leave it out to list them")
    add("--out", metavar="DIR", default="runs/reproduce", help="for the figure (%(default)s)")
    add("--quick", action="store_true", help="few seeds and steps, to see that it runs")
    return parser


def _train(args: argparse.Namespace) -> None:
    """train many seeds and settings, then report on them"""
    steps = [] if args.steps is None else [f"total_steps={args.steps}"]
    settings = {n: parse_value(x) for n, x in _pairs("--set", args.set + steps).items()}
    grid = _pairs("--grid", args.grid)
    axes = {name: parse_axis(values) for name, values in grid.items()}
    seeds = parse_seeds(args.seeds)
    points = [{n: parse_value(x) for n, x in _pairs("--point", [p]).items()} for p in args.point]
    if both := settings.keys() & axes.keys():
        raise ValueError(f"{min(both)} is both set and in the grid")
    if taken := settings.keys() & {"name", "env", "preset"}:
        raise ValueError(f"{min(taken)} is not a setting; see pdrl train --help")
    _start_jax(args.distributed)

    from pdrl.algorithms.catalogue import builder
    from pdrl.algorithms.effects import applied
    from pdrl.analysis.sweep import run_experiment
    from pdrl.sweeps.description import describe
    from pdrl.sweeps.devices import is_leader
    from pdrl.sweeps.experiment import Experiment
    from pdrl.sweeps.folder import as_path, claim, default_path

    def given(*names: str) -> dict[str, Any]:
        return {n: parse_value(getattr(args, n)) for n in names if getattr(args, n) is not None}

    made = [applied(builder(n, args.env, args.preset), settings, {}) for n in args.algo.split(",")]
    algos = [request.algo for request in made]
    experiment = Experiment(
        algos if len(algos) > 1 else algos[0],
        seeds,
        grid=axes,
        points=points or None,
        **given("evals", "episodes"),
    )
    experiment.refuse_unread(made)
    description = describe(experiment)
    out = default_path(description, algos[0].task.label) if args.out is None else args.out
    claimed = claim(as_path(out), description)
    result = run_experiment(experiment, claimed, **given("checkpoint_every", "memory"))
    if is_leader():
        _present({str(out): result.metrics})


def _report(args: argparse.Namespace) -> None:
    """print the table and write the plots of sweeps, finished or not"""
    if args.minimise and args.maximise:
        raise ValueError("give --minimise or --maximise, not both")

    from pdrl.analysis.result import load

    minimise = args.minimise if args.minimise or args.maximise else None
    _present({name: load(name).metrics for name in args.folders}, args.metric, minimise, args.out)


def _list(args: argparse.Namespace) -> None:
    """show the algorithms and environments, or one algorithm's settings"""
    from pdrl.cli import listing

    if args.algo is None:
        listing.catalogue()
    else:
        listing.settings(args.algo, args.env, args.preset)


def _reproduce(args: argparse.Namespace) -> None:
    """run one of the papers' experiments"""
    from pdrl import reproduce

    if args.name is None:
        for name, summary in reproduce.names().items():
            print(f"{name:20} {summary}")
    else:
        _start_jax()
        reproduce.run(args.name, Path(args.out).expanduser(), args.quick)


def _present(
    sweeps: dict[str, Any],
    metric: str | None = None,
    minimise: bool | None = None,
    out: str | None = None,
) -> None:
    from rich.console import Console

    from pdrl.analysis import report

    reports = {name: report.Report(metrics, metric, minimise) for name, metrics in sweeps.items()}
    report.show(reports, Console())
    for folder, names in report.write(reports, out).items():
        print(printable(f"Wrote {', '.join(names)} in {folder}"))


def _pairs(option: str, texts: Iterable[str]) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for text in (pair for given in texts for pair in NEXT_PAIR.split(given)):
        name, _, value = (part.strip() for part in text.partition("="))
        name = name.replace("-", "_")
        if not name or not value:
            raise ValueError(f"{option} takes NAME=VALUE; got {text!r}")
        if name in pairs:
            raise ValueError(f"{name} is given twice")
        pairs[name] = value
    return pairs


def _start_jax(distributed: bool = False) -> None:
    """Use every core, and keep compiled programs from one command to the next."""
    import jax
    import platformdirs

    import pdrl

    pdrl.use_cpu_cores()
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        cache = Path(platformdirs.user_cache_dir("pdrl"), "jax")
        jax.config.update("jax_compilation_cache_dir", str(cache))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
    if distributed:
        # JAX's service would swallow a SIGTERM that comes before the sweep has begun.
        jax.config.update("jax_enable_preemption_service", False)
        jax.distributed.initialize()
