"""`python -m apgrpo_hf.train`."""

from apgrpo_hf.planning.arguments import Recipe
from apgrpo_hf.planning.methods import plan


def train(recipe: Recipe, *, print_logs: bool = True) -> None:
    checked = plan(recipe)
    if recipe.run.dry_run:
        for line in checked.describe():
            print(line)
    else:
        checked.run(print_logs=print_logs)
