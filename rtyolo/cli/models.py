"""rtyolo models"""

import sys


def command() -> None:
    """List the models that -m takes by name. Each is downloaded when it is first used."""
    from rtyolo.models.recipes import read_recipe, recipe_names
    from rtyolo.system.paths import cache_folder

    rows = [("name", "classes", "input", "size", "licence", "published", "cached")]
    for recipe in map(read_recipe, recipe_names()):
        size = f"{sum(file.bytes for file in recipe.files) / 1e6:.0f} MB"
        cached = "yes" if recipe.is_cached else "no"
        rows.append(
            (recipe.name, str(recipe.classes), recipe.input, size, recipe.licence, recipe.accuracy, cached)
        )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
    notes = f"Accuracy is on COCO, as the authors give it. Downloads go to {cache_folder('downloads')}."
    print(f"\n{notes}\nWithout -m, rtyolo uses its own small bundled model.", file=sys.stderr)
