"""The commands and their flags. The flags of settings derive from `Config`."""

import argparse

from phrasematch import __version__
from phrasematch.cli import search_flags
from phrasematch.cli.flags import (
    FOLD_HELP,
    INDEPENDENT_HELP,
    NAME_HELP,
    OVERWRITE_HELP,
    RELATIONS_HELP,
    SCORER_HELP,
    Parser,
    add_json,
    add_machine,
    add_reading,
    add_results,
    add_settings,
    add_training_settings,
    phrase,
)
from phrasematch.config import Config, Pretraining, Teaching, preset_names
from phrasematch.data.reading import TrainingReading

# These neither train nor load a model that could have parts of the user's own.
WITHOUT_MODELS = {
    "pretrain",
    "index",
    "stack",
    "share",
    "download",
    "report",
    "compare",
    "runs",
    "presets",
    "note",
    "remove",
}


def build_parser() -> Parser:
    parser = Parser(prog="phrasematch", description="Score the similarity of patent phrases.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, add_flags, summary in (
        ("auto", _auto, "Train and stack the best models that a time limit allows."),
        ("train", _train, "Fine-tune a backbone on one fold, or on all."),
        ("tune", _tune, "Search for better settings with Optuna."),
        ("distill", _distill, "Train a small student on a run's or a stack's scores."),
        ("pretrain", _pretrain, "Go on pretraining a backbone on your text."),
        ("export", _export, "Write a run or a stack as ONNX, which scores without torch."),
        ("predict", _predict, "Score a table of pairs, and write each row's id and score."),
        ("evaluate", _evaluate, "Pearson and Spearman on a table of labelled pairs."),
        ("rank", _rank, "The candidates that best match one anchor."),
        ("app", _app, "Search, screen and chart patents in the browser."),
        *search_flags.COMMANDS,
        ("explain", _explain, "Which words of a pair moved its score."),
        ("stack", _stack, "Blend several runs by their out-of-fold predictions."),
        ("kernel", _kernel, "Pack and rehearse an offline Kaggle kernel."),
        ("share", _share, "Write a model and its card for the Hugging Face hub, and upload them."),
        ("download", _download, "Bring the training and test files from Kaggle."),
        ("report", _report, "Write one HTML page about the runs, stacks and studies."),
        ("compare", _compare, "Whether one run or stack is better, on the rows that both have."),
        ("runs", add_json, "List and rank the runs and stacks in this folder."),
        ("presets", add_json, "List the presets, with each one's measured score, time and memory."),
        ("note", _note, "Give a run or a stack a note, or its leaderboard score."),
        ("remove", _remove, "Delete a run, a stack, an export, a study or an index."),
    ):
        command = commands.add_parser(name, help=summary, description=summary)
        add_flags(command)
        if name not in WITHOUT_MODELS:
            about = "Python code that defines a model's own parts. May be repeated."
            command.option("--import", "FILE|MODULE", about, dest="imports", action="append")
    return parser


def _auto(parser: Parser) -> None:
    parser.usage = "%(prog)s --time-limit TIME [options]"
    parser.option("--time-limit", "TIME", "Such as 15m, 8h or 1h30m.", required=True)
    parser.option("--name", "STACK", "Default: auto. Its members' names begin with it.")
    parser.option("--config", "FILE", "Add a member with these settings, such as a best.toml.")
    parser.switch("--plan", "Print the steps and their expected times, and train nothing.")
    _data(parser)
    parser.option("--test", "FILE", "Pairs to predict. Default: test.csv beside the training data.")
    about = "`kaggle` pushes a private kernel that trains on Kaggle's GPUs."
    parser.option("--on", None, about, choices=("here", "kaggle"), default="here", type=str.lower)
    parser.option("--owner", "KAGGLE_USER", "Your user name on Kaggle.")
    add_settings(parser, ["folds", "device", "precision", "threads"])
    add_reading(parser, labelled=True)


def _train(parser: Parser) -> None:
    parser.usage = "%(prog)s --fold K|all|full [options]"
    parser.option("--fold", "K|all|full", FOLD_HELP, required=True)
    parser.option("--name", "RUN", "Default: the preset's or the backbone's.")
    about = "Folds to train side by side. Default: one for each GPU or share of the cores."
    parser.option("--workers", "N", about, type=int)
    _training(parser, "settings (a preset may have other defaults)")


def _tune(parser: Parser) -> None:
    parser.usage = "%(prog)s --trials TOTAL [options]"
    add = parser.option
    about = "The study's total, with those of earlier commands and of other workers."
    add("--trials", "TOTAL", about, type=int, required=True)
    add("--name", "STUDY", "Default: the preset's or the backbone's.")
    add("--fold", "K[,K...]|all", "The folds that score a trial. Default: the first.")
    add("--space", "FILE", "A TOML file of the settings to search, and their ranges.")
    add("--timeout", "SECONDS", "Stop the search after this long.", type=float)
    about = "Run every trial to its end."
    parser.add_argument("--no-pruning", dest="pruning", action="store_false", help=about)
    about = "Then train the winner and the first trial on unscored folds. Default: on the first."
    add("--confirm", "K[,K...]", about, nargs="?", const=True, default=False)
    add("--seeds", "N", "Confirm with this many seeds, to show the noise.", type=int)
    add("--workers", "N", "Trials at once. Default: one for each GPU, or 1.", type=int)
    add("--storage", "URL", "postgresql://USER@HOST/DATABASE, to share the study between machines.")
    _training(parser, "settings (one that is given is held fixed)")


def _distill(parser: Parser) -> None:
    parser.usage = "%(prog)s TEACHER --fold K|all|full [options]"
    parser.option("teacher", "TEACHER", NAME_HELP)
    parser.option("--fold", "K|all|full", FOLD_HELP, required=True)
    parser.option("--name", "RUN", "Default: TEACHER-student.")
    about = "The student's settings. Default: minilm-l6, or for the teacher's layers its own."
    parser.option("--config", "PRESET|FILE", about)
    parser.option("--input", "DIR|FILE", "The teacher's training data. Default: input/.")
    parser.option("--unlabelled", "FILE", "Further pairs, for the teacher to score.")
    parser.switch("--overwrite", "Replace finished work under this name.")
    add_settings(parser.add_argument_group("teaching"), Teaching.model_fields, Teaching)
    settings = [name for name in Config.model_fields if name != "folds"]
    add_training_settings(parser, "the student's settings, as in train", settings)
    add_reading(parser, labelled=True)


def _pretrain(parser: Parser) -> None:
    parser.usage = "%(prog)s --input FILE --output DIR [options]"
    about = "A .txt file with a passage on each line, a table with a column `text`, or pairs."
    parser.option("--input", "FILE", about, required=True)
    parser.option("--output", "DIR", "The folder to give to train's --backbone.", required=True)
    parser.switch("--overwrite", "Replace an earlier result in that folder.")
    add_settings(parser, Pretraining.model_fields, Pretraining)
    add_settings(parser, Pretraining.OF_MACHINE)
    add_reading(parser)


def _export(parser: Parser) -> None:
    parser.option("source", "NAME", NAME_HELP)
    parser.option("--name", "EXPORT", "Default: NAME-onnx, or NAME-int8.")
    parser.option("--fold", "K|full", "Only this fold's model. Default: all that predict.")
    parser.switch("--int8", "Round the backbone to 8 bits: smaller and faster.")
    parser.option("--input", "FILE", "Pairs to check it on. Default: held-out rows.")
    parser.switch("--overwrite", "Replace another export of this name.")
    add_reading(parser)


def _predict(parser: Parser) -> None:
    _scoring(parser)
    parser.option("--input", "FILE", "Default: input/test.csv.")
    parser.option("--output", "FILE", "Default: submissions/NAME.csv.")
    parser.switch("--overwrite", OVERWRITE_HELP)
    parser.switch("--relations", RELATIONS_HELP)
    about = "The highest score to write. Default: that of the model's labels."
    parser.option("--scale", "N", about, type=float)
    add_reading(parser)


def _evaluate(parser: Parser) -> None:
    _scoring(parser)
    parser.option("--input", "FILE", "The labelled pairs.", required=True)
    about = "The highest possible label. Default: that of the model's labels."
    parser.option("--scale", "N", about, type=float, default=argparse.SUPPRESS)
    add_json(parser)
    add_reading(parser)


def _rank(parser: Parser) -> None:
    _scoring(parser)
    parser.option("--anchor", "PHRASE", "The phrase to match.", type=phrase, required=True)
    parser.option("--context", "CODE", "Its CPC class, such as F16.")
    add = parser.add_mutually_exclusive_group(required=True).add_argument
    add("--candidates", metavar="PHRASE", type=phrase, nargs="+", help="The candidates.")
    add("--input", metavar="FILE", help="A file of candidates: one a line, or a column `target`.")
    add_results(parser)


def _app(parser: Parser) -> None:
    parser.option("--port", "N", "Default: 8642. With 0, any free one.", type=int, default=8642)
    about = "Only print the address."
    parser.add_argument("--no-browser", dest="browser", action="store_false", help=about)
    parser.option("--model", "NAME", "The model that judges wordings. Default: pretrained.")


def _explain(parser: Parser) -> None:
    parser.option("name", "NAME", SCORER_HELP)
    parser.option("--anchor", "PHRASE", "The anchor.", type=phrase, required=True)
    parser.option("--target", "PHRASE", "The target.", type=phrase, required=True)
    parser.option("--context", "CODE", "Their CPC class, such as F16.")
    add_settings(parser, ["device", "threads"])
    add_json(parser)


def _stack(parser: Parser) -> None:
    add = parser.option
    add("runs", "RUN", "Default: every complete run in this folder.", nargs="*")
    add("--name", "STACK", "Default: stack.", default="stack")
    about = "A teammate's out-of-fold file(s), and to predict their test file. May be repeated."
    add("--external", ("OOF", "TEST"), about, nargs="+", action="append", default=[])
    about = "Keep this one of the printed table. Default: the simplest as good as the best."
    add("--blender", "NAME", about, type=str.lower)
    add("--features", "A,B", "Your own columns of numbers, for the trees.", default=())
    add("--input", "DIR|FILE", "The training data that has them. Default: input/.")
    parser.switch("--overwrite", "Replace another stack of this name.")
    add_reading(parser, labelled=True)


def _kernel(parser: Parser) -> None:
    parser.option("name", "NAME", NAME_HELP)
    parser.option("--owner", "KAGGLE_USER", "Your user name on Kaggle.", required=True)
    parser.option("--output", "DIR", "Where to write dataset/ and kernel/.", required=True)
    about = "As in kaggle.com/competitions/SLUG. Default: the patent competition."
    parser.option("--competition", "SLUG", about)
    about = "Pairs to rehearse on. Default: 250 of the package's, or with --competition input/."
    parser.option("--input", "DIR|FILE", about)
    about = "What predicts for an external member: a script, or a folder with predict.py."
    parser.option("--script", "[MEMBER=]PATH", about, dest="scripts", action="append", default=[])
    about = "Ship no spare libraries, and so download nothing."
    parser.add_argument("--no-wheels", dest="wheels", action="store_false", help=about)
    parser.switch("--push", "Upload both folders after the rehearsal.")
    add_reading(parser)


def _share(parser: Parser) -> None:
    parser.option("name", "NAME", "A run, a stack or an export.")
    parser.option("--output", "DIR", "Where to write the model and its card.", required=True)
    parser.option("--repo", "USER/MODEL", "Its name on the hub. Default: your account and NAME.")
    parser.option("--credit", "TEXT", "For the card: whose your own data is, and its licence.")
    parser.switch("--push", "Upload the folder. Log in first, with `hf auth login`.")
    parser.switch("--public", "Let everyone see a new repository. Default: only you.")
    parser.switch("--overwrite", "Replace a folder that you edited, or the repository's files.")


def _download(parser: Parser) -> None:
    about = "Default: the competition if you have Kaggle credentials, or else Google's release."
    parser.option("--source", None, about, choices=("competition", "google"), type=str.lower)
    parser.option("--output", "DIR", "Default: input.", default="input")
    parser.switch("--overwrite", "Replace files there that differ.")


def _report(parser: Parser) -> None:
    parser.option(
        "names", "NAME", "Also out-of-fold files. Default: all in this folder.", nargs="*"
    )
    about = "A page, or an .xlsx workbook of the held-out rows. Default: report.html."
    parser.option("--output", "FILE", about, default="report.html")
    parser.switch("--overwrite", OVERWRITE_HELP)


def _compare(parser: Parser) -> None:
    about = "A run, a stack or an out-of-fold file. As X,Y: seeds of a run, or each fold's file."
    parser.option("a", "A", about)
    parser.option("b", "B", about)
    add_json(parser)


def _note(parser: Parser) -> None:
    parser.option("name", "NAME", "A run or a stack.")
    parser.option("text", "TEXT", "It replaces an earlier note.", nargs="?")
    parser.option("--leaderboard", "SCORE", "The score that Kaggle gave it.", type=float)


def _remove(parser: Parser) -> None:
    parser.option("name", "NAME", "Its name in models/, studies/ or indexes/.")
    kinds = ("run", "stack", "export", "study", "index")
    parser.option("--kind", None, "Which, if several share the name.", choices=kinds)
    parser.switch("--yes", "Do not ask first.")


def _data(parser: Parser) -> None:
    add = parser.option
    add("--input", "DIR|FILE", "Default: input/, or else the bundled sample.")
    add("--folds-file", "FILE", "Your own folds: anchor,fold or id,fold.")
    add_settings(parser, ["group"], TrainingReading)
    add("--cpc-titles", "FILE|DIR", "Your own CPC titles, in place of the package's.")
    about = "Rows to train on and never score, and their weight, 1 by default. May be repeated."
    add("--extra", ("FILE", "WEIGHT"), about, nargs="+", action="append", default=[])
    add("--teacher", "NAME", "The run or stack that labels an --extra file without scores.")


def _training(parser: Parser, heading: str) -> None:
    about = f"A TOML file or one of: {', '.join(preset_names())}. Default: chosen by hardware."
    parser.option("--config", "PRESET|FILE", about)
    _data(parser)
    parser.switch("--overwrite", "Replace finished work under this name.")
    add_training_settings(parser, heading, Config.model_fields)
    add_reading(parser, labelled=True)


def _scoring(parser: Parser) -> None:
    parser.option("name", "NAME", SCORER_HELP)
    parser.switch("--independent", INDEPENDENT_HELP)
    parser.option("--orders", "N", "Target orders to average. Default: the run's.", type=int)
    add_machine(parser)
