"""`fopro fewshot`."""

import argparse
import json
from typing import TYPE_CHECKING, Any

from fopro_jax.cli.options import Commands, add_config
from fopro_jax.errors import FoproError

if TYPE_CHECKING:
    from fopro_jax.studies.fewshot_study import Cell

_SETTINGS = ("split", "ways", "shots", "queries", "episodes", "method", "seed")


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "fewshot",
        help="score a few-shot method on episodes from a feature file",
        description="Episodic few-shot evaluation. A seed gives every method the same episodes. "
        "The configs afr_table1 to afr_table5 and afr_figure4 repeat the AFR paper's study.",
    )
    files: dict[str, Any] = {"nargs": "+", "metavar": "FILE"}
    add = parser.add_argument
    add("--features", required=True, help="from `fopro extract`, or released features", **files)
    add("--base-features", help="base classes, if not the train split of --features", **files)
    add("--split", help="the novel classes (default: test)")
    add("--ways", type=int, help="classes per episode (default: 5)")
    add("--shots", type=int, help="labelled images per class (default: 1)")
    add("--queries", type=int, help="images to classify per class (default: 15)")
    add("--episodes", type=int, help="(default: 600)")
    add(
        "--method",
        metavar="NAME",
        help="posterior (default), afr, afr_lite, baseline, mixup, cutmix, cutout, protonet, "
        "matchingnet, meta_baseline, simpleshot, zn, tcpr or lrdc",
    )
    add("--versus", metavar="NAME", help="also report the paired gain over this method")
    add("--seed", type=int, help="(default: 0)")
    add("--names", metavar="FILE", help="a map from class ids to names")
    add(
        "--recompute-names",
        action="store_true",
        default=None,
        help="embed the class names with SigLIP 2, whatever vectors the file holds",
    )
    add("--word-vectors", metavar="FILE", help="word2vec or GloVe, in place of SigLIP 2")
    add("--plot", metavar="FILE", help="draw the results, as PNG, SVG or PDF")
    add("--json", action="store_true", help="print JSON, with accuracies from 0 to 1")
    add_config(parser, "fewshot")
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    from fopro_jax.studies.fewshot import fewshot_config
    from fopro_jax.studies.fewshot_study import format_table, plot_study, run_study

    flags = {key: getattr(args, key) for key in _SETTINGS}
    flags |= {"names.map": args.names, "names.word_vectors": args.word_vectors}
    flags |= {"names.recompute": args.recompute_names, "study.plot": args.plot}
    settings = args.overrides | {key: value for key, value in flags.items() if value is not None}
    config = fewshot_config(args.config, **settings)
    is_study = bool(config.study.rows) or len(args.features) > 1
    if config.study.rows and (args.method or args.versus):
        raise FoproError(f"{args.config} sets its own methods. Leave out --method and --versus.")
    if config.study.plot and not config.study.plot.lower().endswith((".png", ".svg", ".pdf")):
        raise FoproError(f"Cannot draw {config.study.plot}. End its name in .png, .svg or .pdf.")
    if "shots" in settings:
        config.study.shots = ()
    if args.versus:
        methods = dict.fromkeys((args.versus, config.method))
        config.study.rows = tuple((name, (("method", name),)) for name in methods)

    cells = run_study(list(dict.fromkeys(args.features)), config, args.base_features or ())
    if args.json:
        records = [_record(cell, with_gain=bool(config.study.rows)) for cell in cells]
        print(json.dumps(records if is_study else records[-1]))
    elif len(cells) > 1:
        print(format_table(cells))
    else:
        result = cells[0].result
        print(
            f"{result.config.method}: {100 * result.accuracy:.2f}% ± {100 * result.ci95:.2f} "
            f"({config.ways}-way {result.config.shots}-shot, {config.episodes} episodes, "
            f"{result.seconds:.1f} s)"
        )
    if config.study.plot:
        plot_study(cells, config.study.plot, config.study.row_title)


def _record(cell: "Cell", with_gain: bool) -> dict[str, Any]:
    result = cell.result
    return {
        "accuracy": result.accuracy,
        "ci95": result.ci95,
        "seconds": result.seconds,
        "features": cell.features,
        **{key: result.config[key] for key in _SETTINGS},
        "used_names": result.used_names,
        **({"row": cell.row, "gain": cell.gain, "gain_ci95": cell.gain_ci95} if with_gain else {}),
    }
