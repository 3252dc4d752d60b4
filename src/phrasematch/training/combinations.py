"""Refuses settings that contradict each other, or of which one would do nothing."""

from phrasematch.config import Config
from phrasematch.errors import TrainingFailedError

_OF_TREES = {"member", "small_groups", "seed", "folds"}
READ_BY = {"lexical": _OF_TREES, "frozen": {*_OF_TREES, "backbone"}}


def check_combination(config: Config) -> None:
    if problem := _problem(config):
        raise TrainingFailedError("settings that conflict", problem)


def _problem(config: Config) -> str | None:
    if config.member in READ_BY:
        usual, read = Config().recipe(), READ_BY[config.member]
        idle = [n for n, value in config.recipe().items() if n not in read and value != usual[n]]
        idle += ["report_to"] * (config.report_to != "none")
        if idle:
            return (
                f"a {config.member} member trains no network, and so has no use for "
                f"{', '.join(idle)}. Use --config {config.member}, without these."
            )
    if config.average_epochs > config.epochs:
        return f"there are only {config.epochs} epochs. Lower --average-epochs."
    if config.average_epochs > 1 and config.ema:
        return "--ema and --average-epochs each make the final weights. Choose one."
    if config.lora_rank and config.reinit_layers:
        return "adapters cannot retrain a random layer. Choose --lora-rank or --reinit-layers."
    if config.freeze_layers and not config.freeze_embeddings:
        return "--freeze-layers freezes the embeddings too. Leave out --no-freeze-embeddings."
    return None
